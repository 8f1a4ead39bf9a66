//! Averages and maxima over the cells round each cell, in a box that is not periodic.

use super::Grid;

impl Grid {
    /// Averages over `width`³ cells, where `width` is odd. Beyond a face, the face's values go on
    /// unchanged.
    pub fn boxcar(&self, width: usize) -> Self {
        if width == 1 {
            return self.clone();
        }
        let sum = self.combined_nearby(width / 2, |sum, next| sum + next);
        sum * (width as f32).powi(-3)
    }

    /// Finds the largest value among the `width`³ cells round each cell, where `width` is odd.
    pub fn largest_nearby(&self, width: usize) -> Self {
        self.combined_nearby(width / 2, |largest, next| largest.max(next))
    }

    /// Combines the cells within `reach` along each axis in turn.
    fn combined_nearby(&self, reach: usize, combine: fn(&Self, &Self) -> Self) -> Self {
        let mut result = self.clone();
        for axis in 0..3 {
            let source = result.stored();
            result = source.clone();
            for direction in [-1, 1] {
                let mut furthest = source.clone();
                for distance in 1..=reach as i32 {
                    furthest = source.neighbour_or(axis, direction * distance, &furthest);
                    result = combine(&result, &furthest);
                }
            }
        }
        result
    }

    /// Reads the cell `step` further along an axis, or `fallback` where that is outside the box.
    fn neighbour_or(&self, axis: usize, step: i32, fallback: &Self) -> Self {
        let lattice = self.lattice();
        let indices = 0..lattice.side() as i32;
        let is_inside = lattice.along_axis(axis, |index| {
            indices.contains(&(index as i32 + step)).into()
        });

        let mut offset = [0; 3];
        offset[axis] = step;
        is_inside.select(self.neighbour(offset), fallback)
    }
}

#[cfg(test)]
mod tests {
    use crate::grid::{BoxSize, Grid, Lattice};

    /// Makes a 4³ grid that is zero but for its first cell.
    fn point_in_a_corner(value: f32) -> Grid {
        let mut values = vec![0.0; 64];
        values[0] = value;
        Lattice::on_host(4, BoxSize::new(1.0).unwrap()).upload(values)
    }

    #[test]
    fn a_boxcar_keeps_a_ramp_inside_and_flattens_it_at_the_faces() {
        let lattice = Lattice::on_host(6, BoxSize::QUIJOTE);
        let exact = [0.6, 1.2, 2.0, 3.0, 3.8, 4.4];
        for axis in 0..3 {
            let ramp = lattice.along_axis(axis, |cell| cell as f32);
            let error = ramp.boxcar(5) - lattice.along_axis(axis, |cell| exact[cell]);
            assert!(error.abs().mean().unwrap() < 1e-6);
        }
    }

    #[test]
    fn a_point_in_a_corner_spreads_inwards_only() {
        let cells = [0, 1, 5, 21, 2, 3, 63];

        let narrow = point_in_a_corner(27.0).boxcar(3).into_vec().unwrap();
        let expected = [8.0, 4.0, 2.0, 1.0, 0.0, 0.0, 0.0];
        assert_eq!(cells.map(|cell| narrow[cell].round()), expected);

        let wide = point_in_a_corner(125.0).boxcar(5).into_vec().unwrap();
        let expected = [27.0, 18.0, 12.0, 8.0, 9.0, 0.0, 0.0];
        assert_eq!(cells.map(|cell| wide[cell].round()), expected);
    }

    #[test]
    fn a_peak_in_a_corner_is_the_largest_value_for_eight_cells() {
        let largest = point_in_a_corner(1.0).largest_nearby(3);
        assert_eq!(largest.sum().unwrap(), 8.0);
    }
}
