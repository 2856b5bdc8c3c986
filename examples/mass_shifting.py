"""Figures 3, 4 and 6 of the mass-shifting paper."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import toeplitz

from constrained_gp import basis, covariance, mass_shift

OUTPUT = Path("output")


def region() -> None:
    grid = np.linspace(0, 1, 600)
    figure, ax = plt.subplots(figsize=(3.4, 3.2), layout="constrained")
    ax.contourf(grid, grid, mass_shift.in_region_q(*np.meshgrid(grid, grid)), [0.5, 1.5], colors="black")
    ax.set(xlabel=r"$\rho_{\min}$", ylabel=r"$\rho_{\max}$", title="Region Q", aspect="equal")
    figure.savefig(OUTPUT / "figure_3.png")


def marginals() -> None:
    panels = {
        "Wider bands": [(100, 2), (100, 5), (100, 20)],
        "More dimensions": [(10, 5), (50, 5), (100, 5)],
        "Both": [(25, 5), (100, 20), (250, 50)],
    }
    grid, densities = 4 * np.linspace(0, 1, 22) ** 1.4, {}
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
    for ax, (title, cases) in zip(axes, panels.items(), strict=True):
        for (size, width), colour in zip(cases, ("black", "tab:red", "tab:blue"), strict=True):
            if (size, width) not in densities:
                # The paper does not give its matrix. A band of constant correlation is no covariance.
                cov = toeplitz(np.maximum(1 - np.arange(size) / width, 0))
                densities[size, width] = mass_shift.marginal_density(cov, grid)
                print(f"N = {size}, K = {width}: {mass_shift.report(cov)}", flush=True)
            ax.plot(grid, densities[size, width], color=colour, label=f"N = {size}, K = {width}")
        ax.set(title=title, xlabel=r"$\theta_1$", ylim=(0, 0.75))
        ax.legend(frameon=False)
    axes[0].set_ylabel("marginal density")
    figure.savefig(OUTPUT / "figure_4.png")


def scale_matrices() -> None:
    x = np.random.default_rng(0).random(500)
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    for ax, size in zip(axes, (50, 250, 500), strict=True):
        prior = covariance.matern_matrix(size, 0.75, 0.3453)
        scale = mass_shift.posterior_scale(basis.integrated_hat(x, size), prior, sigma=0.5)
        spread = np.sqrt(np.diag(scale))
        image = ax.imshow(scale / spread / spread[:, None], cmap="RdBu_r", vmin=-1, vmax=1)
        error = mass_shift.banded_approximation(scale, size // 2)[1] / np.linalg.norm(scale, 2)
        ax.set_title(f"N = {size}")
        print(f"N = {size}: a band of {size // 2} leaves a relative error of {error:.3f}")
    figure.colorbar(image, label="correlation")
    figure.savefig(OUTPUT / "figure_6.png")


if __name__ == "__main__":
    OUTPUT.mkdir(exist_ok=True)
    region()
    scale_matrices()
    marginals()
