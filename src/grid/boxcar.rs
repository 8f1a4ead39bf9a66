//! Operations on neighbouring cells of a box that is not periodic.

use rayon::prelude::*;

/// The mean over `width`³ cells, an odd number. Beyond a face, its values go on unchanged.
pub fn boxcar(cube: &mut [f32], grid: usize, width: usize) {
    let near =
        move |i: usize| (i..i + width).map(move |j| j.saturating_sub(width / 2).min(grid - 1));
    let (plane, scale) = (grid * grid, (width as f32).powi(-3));
    if width == 1 {
        return;
    }
    let source = cube.to_vec();
    cube.par_chunks_mut(plane)
        .enumerate()
        .for_each(|(x, output)| {
            let (mut sheet, mut row) = (vec![0.0; plane], vec![0.0; grid]);
            near(x).for_each(|x| {
                sheet
                    .iter_mut()
                    .zip(&source[x * plane..])
                    .for_each(|(sum, value)| *sum += value)
            });
            for (y, output) in output.chunks_mut(grid).enumerate() {
                row.fill(0.0);
                near(y).for_each(|y| {
                    row.iter_mut()
                        .zip(&sheet[y * grid..])
                        .for_each(|(sum, value)| *sum += value)
                });
                output
                    .iter_mut()
                    .enumerate()
                    .for_each(|(z, mean)| *mean = scale * near(z).map(|z| row[z]).sum::<f32>());
            }
        });
}

/// ∂ₐ at a cell, per cell, by a central difference, or a one-sided one at a face.
pub fn difference(cube: &[f32], grid: usize, cell: usize, axis: usize) -> f32 {
    let stride = grid.pow(2 - axis as u32);
    let [back, ahead] = [0, grid - 1].map(|face| usize::from(cell / stride % grid != face));
    (cube[cell + ahead * stride] - cube[cell - back * stride]) / (back + ahead) as f32
}

/// The cube that has `value(i)` at index i.
pub fn tabulate<T: Send>(grid: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    (0..grid.pow(3))
        .into_par_iter()
        .with_min_len(1 << 12)
        .map(value)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_in_a_corner_spreads_inwards_only() {
        let mut cube = tabulate(4, |cell| if cell == 0 { 27.0 } else { 0.0 });
        boxcar(&mut cube, 4, 3);
        assert_eq!(
            [0, 1, 5, 21, 2, 3, 63].map(|cell| cube[cell].round()),
            [8.0, 4.0, 2.0, 1.0, 0.0, 0.0, 0.0]
        );
    }
}
