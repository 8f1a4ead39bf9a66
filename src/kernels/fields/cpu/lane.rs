//! Copies rows of one lane of a tensor into an interpreter's register.

use super::prefetch_range;

/// Evenly spaced rows along z. Row (x, y) has the number x·Ny + y.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Rows {
    /// All the rows at one x.
    pub fn of_plane(x: usize, ny: usize) -> Self {
        Self {
            first: x * ny,
            step: 1,
            count: ny,
        }
    }

    #[inline(always)]
    pub fn numbers(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.first + index * self.step)
    }
}

/// One lane of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    pub values: &'a [f32],
    pub lane: usize,
    pub lanes: usize,
}

impl Lane<'_> {
    /// Fills `output` with these rows, each point from the one `shift` further on.
    #[inline(always)]
    pub fn read(self, shape: [usize; 3], shift: [i32; 3], rows: Rows, output: &mut [f32]) {
        let [nx, ny, nz] = shape;
        if shift == [0; 3] && rows.step == 1 {
            self.copy(rows.first * nz, &mut output[..rows.count * nz]);
            self.prefetch((rows.first + rows.count) * nz, rows.count * nz);
            return;
        }

        let shift_x = shift[0].rem_euclid(nx as i32) as usize;
        let shift_y = shift[1].rem_euclid(ny as i32) as usize;
        let shift_z = shift[2].rem_euclid(nz as i32) as usize;
        let mut done = 0;
        while done < rows.count {
            let row = rows.first + done * rows.step;
            let x = wrap(row / ny + shift_x, nx);
            let y = wrap(row % ny + shift_y, ny);
            // Rows that lie end to end in the source are copied together.
            let adjacent = if rows.step == 1 {
                ny - y.max(row % ny)
            } else {
                1
            };
            let count = adjacent.min(rows.count - done);
            let output = &mut output[done * nz..][..count * nz];
            let start = (x * ny + y) * nz;
            self.copy_rotated(start, nz, shift_z, output);
            if shift == [0; 3] {
                self.prefetch(start + rows.count * rows.step * nz, nz);
            }
            done += count;
        }
    }

    /// Starts to fetch the next block's points, so that they arrive while this one is worked on.
    #[inline(always)]
    fn prefetch(self, start: usize, points: usize) {
        if self.lane == 0 {
            prefetch_range(self.values, start * self.lanes, points * self.lanes);
        }
    }

    /// Fills `output` from the rows that begin at `start`, each rotated left by `shift` points.
    ///
    /// One long copy puts most points right, and then the few that wrap round are mended.
    #[inline(always)]
    fn copy_rotated(self, start: usize, row_length: usize, shift: usize, output: &mut [f32]) {
        let length = output.len();
        let back = row_length - shift;
        let (wrapped, first_source) = if shift <= back {
            self.copy(start + shift, &mut output[..length - shift]);
            (back..row_length, 0)
        } else {
            self.copy(start, &mut output[back..]);
            (0..back, shift)
        };
        for (z, source) in wrapped.zip(first_source..) {
            for row in (0..length).step_by(row_length) {
                output[row + z] = self.values[(start + row + source) * self.lanes + self.lane];
            }
        }
    }

    /// Fills `output` from the points that begin at `start`.
    #[inline(always)]
    fn copy(self, start: usize, output: &mut [f32]) {
        let points = &self.values[start * self.lanes..][..output.len() * self.lanes];
        // The compiler vectorises a strided copy only if it knows both the stride and the lane.
        match (self.lanes, self.lane) {
            (1, _) => output.copy_from_slice(points),
            (2, 0) => copy_lane::<2, 0>(points, output),
            (2, _) => copy_lane::<2, 1>(points, output),
            (3, 0) => copy_lane::<3, 0>(points, output),
            (3, 1) => copy_lane::<3, 1>(points, output),
            (3, _) => copy_lane::<3, 2>(points, output),
            _ => {
                for (value, point) in output.iter_mut().zip(points.chunks_exact(self.lanes)) {
                    *value = point[self.lane];
                }
            }
        }
    }
}

#[inline(always)]
fn copy_lane<const LANES: usize, const LANE: usize>(points: &[f32], output: &mut [f32]) {
    for (value, point) in output.iter_mut().zip(points.as_chunks::<LANES>().0) {
        *value = point[LANE];
    }
}

/// Wraps an index that is less than twice the length.
#[inline(always)]
fn wrap(index: usize, length: usize) -> usize {
    if index >= length {
        index - length
    } else {
        index
    }
}
