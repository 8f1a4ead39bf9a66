//! HEALPix's equal-area pixels (Górski et al. 2005), numbered along rings from the north pole.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_2_PI, PI, TAU};
use std::ops::Range;

use super::Vector;

/// The |z| at which the equatorial belt meets the polar caps.
const BELT_EDGE: f64 = 2.0 / 3.0;

/// A division of the sphere into 12 faces of `nside`² pixels each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Healpix {
    pub nside: usize,
}

/// The pixels whose centres share one latitude.
struct Ring {
    /// The number of the first pixel.
    first: usize,
    count: usize,
    z: f64,
    /// The first centre's longitude, in pixels.
    offset: f64,
}

/// Where a direction lies among the two families of diagonal lines that bound the pixels.
struct Diagonals {
    /// How many lines it has passed of those that rise with longitude.
    rising: usize,
    /// How many lines it has passed of those that fall with longitude.
    falling: usize,
    /// Its quarter of longitude, if it lies in a polar cap.
    quarter: Option<usize>,
}

impl Healpix {
    /// Finds the grid that has this many pixels.
    pub fn of_map(pixels: usize) -> Option<Self> {
        let grid = Self {
            nside: (pixels / 12).isqrt(),
        };
        (grid.nside > 0 && grid.pixels() == pixels).then_some(grid)
    }

    /// Finds the coarsest grid, in powers of two, whose pixels are at most this wide.
    pub fn resolving(radians: f64, max_nside: usize) -> Self {
        let face_width = (PI / 3.0).sqrt();
        let nside = (face_width / radians).min(max_nside as f64).ceil() as usize;
        Self {
            nside: nside.next_power_of_two(),
        }
    }

    pub fn pixels(self) -> usize {
        12 * self.nside * self.nside
    }

    /// The area of each pixel, in steradians.
    pub fn pixel_area(self) -> f64 {
        2.0 * TAU / self.pixels() as f64
    }

    /// No point of a pixel is further from its centre than this, in radians.
    pub fn pixel_reach(self) -> f64 {
        1.07 / self.nside as f64
    }

    /// Finds the pixel that holds a unit vector.
    pub fn pixel(self, direction: Vector) -> usize {
        let n = self.nside;
        let Diagonals {
            rising,
            falling,
            quarter,
        } = self.diagonals(direction);

        if let Some(quarter) = quarter {
            let from_pole = rising + falling + 1;
            let is_north = direction.z > 0.0;
            let ring = self.ring(if is_north {
                from_pole
            } else {
                4 * n - from_pole
            });
            ring.first + quarter * from_pole + rising
        } else {
            let ring = self.ring(2 * n + rising - falling);
            let half_pixels = rising + falling + 7 * n + 1 + usize::from(ring.offset == 0.0);
            ring.first + half_pixels / 2 % (4 * n)
        }
    }

    /// Finds the pixel's number in the nested ordering, for an `nside` that is a power of two.
    pub fn nested_pixel(self, direction: Vector) -> usize {
        let n = self.nside;
        let Diagonals {
            rising,
            falling,
            quarter,
        } = self.diagonals(direction);

        // Faces 0 to 3 touch the north pole, 4 to 7 the equator, and 8 to 11 the south pole.
        let (face, x, y) = match quarter {
            Some(quarter) if direction.z > 0.0 => (quarter, n - 1 - falling, n - 1 - rising),
            Some(quarter) => (quarter + 8, rising, falling),
            None => {
                let face = match (rising / n).cmp(&(falling / n)) {
                    Ordering::Less => rising / n % 4,
                    Ordering::Equal => rising / n % 4 + 4,
                    Ordering::Greater => falling / n % 4 + 8,
                };
                (face, falling % n, n - 1 - rising % n)
            }
        };

        // Within a face, the bits of x and y alternate.
        let mut within_face = 0;
        for bit in 0..n.ilog2() {
            within_face |= (x >> bit & 1) << (2 * bit);
            within_face |= (y >> bit & 1) << (2 * bit + 1);
        }
        face * n * n + within_face
    }

    /// Returns the unit vector at a pixel's centre.
    pub fn centre(self, pixel: usize) -> Vector {
        let ring = self.ring(self.ring_number(pixel));
        let longitude = TAU * ((pixel - ring.first) as f64 + ring.offset) / ring.count as f64;
        let (sin, cos) = longitude.sin_cos();
        let from_axis = (1.0 - ring.z * ring.z).sqrt();
        Vector::new(from_axis * cos, from_axis * sin, ring.z)
    }

    /// Lists runs of the pixels whose centres lie within `radius` radians.
    pub fn disc(self, centre: Vector, radius: f64) -> impl Iterator<Item = Range<usize>> {
        let colatitude = centre.z.clamp(-1.0, 1.0).acos();
        let first_ring = (self.ring_position(colatitude - radius).ceil() as usize).max(1);
        let last_ring = (self.ring_position(colatitude + radius) as usize).min(4 * self.nside - 1);

        let longitude = centre.y.atan2(centre.x);
        let from_axis = centre.x.hypot(centre.y);
        let cos_radius = radius.min(PI).cos();
        (first_ring..=last_ring).flat_map(move |number| {
            // The spherical law of cosines gives the longitudes at which the ring leaves the disc.
            let ring = self.ring(number);
            let sines = (from_axis * (1.0 - ring.z * ring.z).sqrt()).max(1e-300);
            let cos_half_width = (cos_radius - ring.z * centre.z) / sines;
            let half_width = cos_half_width.clamp(-1.0, 1.0).acos();
            ring.pixels_between(longitude - half_width, longitude + half_width)
        })
    }

    fn diagonals(self, direction: Vector) -> Diagonals {
        let n = self.nside as f64;
        let z = direction.z;

        // The longitude, in quarter turns from 0 to just under 4.
        let mut quarters = direction.y.atan2(direction.x) * FRAC_2_PI;
        if quarters < 0.0 {
            quarters += 4.0;
        }
        let quarters = quarters.min(4.0 - 1e-12);

        if z.abs() <= BELT_EDGE {
            return Diagonals {
                rising: (n * (0.5 + quarters - 0.75 * z)) as usize,
                falling: (n * (0.5 + quarters + 0.75 * z)) as usize,
                quarter: None,
            };
        }
        let rings_from_pole = (n * (3.0 * (1.0 - z.abs()).max(0.0)).sqrt()).min(n - 1e-9);
        let quarter = quarters as usize;
        // Subtracting spares the library call that `fract` would make.
        let within_quarter = quarters - quarter as f64;
        Diagonals {
            rising: (within_quarter * rings_from_pole) as usize,
            falling: ((1.0 - within_quarter) * rings_from_pole) as usize,
            quarter: Some(quarter),
        }
    }

    /// Describes a ring. Rings count from 1 to 4 nside − 1.
    fn ring(self, number: usize) -> Ring {
        let n = self.nside;
        let from_pole = number.min(4 * n - number);

        if from_pole >= n {
            let into_belt = number - n;
            return Ring {
                first: self.cap_pixels() + 4 * n * into_belt,
                count: 4 * n,
                z: (4.0 - 2.0 * number as f64 / n as f64) / 3.0,
                offset: if into_belt.is_multiple_of(2) {
                    0.5
                } else {
                    0.0
                },
            };
        }

        let count = 4 * from_pole;
        let nearer_pole = 2 * from_pole * (from_pole - 1);
        let height = 1.0 - (from_pole as f64 / n as f64).powi(2) / 3.0;
        let is_north = number < n;
        Ring {
            first: if is_north {
                nearer_pole
            } else {
                self.pixels() - nearer_pole - count
            },
            count,
            z: if is_north { height } else { -height },
            offset: 0.5,
        }
    }

    /// How many pixels each polar cap has.
    fn cap_pixels(self) -> usize {
        2 * self.nside * (self.nside - 1)
    }

    /// Finds the ring that holds a pixel.
    fn ring_number(self, pixel: usize) -> usize {
        let n = self.nside;
        let cap = self.cap_pixels();
        let rings_from_pole =
            |pixels_from_pole: usize| (1 + 2 * pixels_from_pole).isqrt().div_ceil(2);

        if pixel < cap {
            rings_from_pole(pixel)
        } else if pixel < self.pixels() - cap {
            n + (pixel - cap) / (4 * n)
        } else {
            4 * n - rings_from_pole(self.pixels() - 1 - pixel)
        }
    }

    /// Returns the ring number, with its fraction, at a colatitude in radians.
    fn ring_position(self, colatitude: f64) -> f64 {
        let n = self.nside as f64;
        let z = colatitude.clamp(0.0, PI).cos();
        if z > BELT_EDGE {
            n * (3.0 * (1.0 - z)).sqrt()
        } else if z < -BELT_EDGE {
            n * (4.0 - (3.0 * (1.0 + z)).sqrt())
        } else {
            n * (2.0 - 1.5 * z)
        }
    }
}

impl Ring {
    /// Finds the pixels whose centres lie between two longitudes, in radians.
    ///
    /// The second run is empty unless they wrap round the end of the ring.
    fn pixels_between(&self, west: f64, east: f64) -> [Range<usize>; 2] {
        let Self {
            first,
            count,
            offset,
            ..
        } = *self;
        let position = |longitude: f64| longitude / TAU * count as f64 - offset;
        let start = position(west).ceil() as i64;
        let end = position(east).floor() as i64 + 1;

        let length = ((end - start) as usize).min(count);
        let start = start.rem_euclid(count as i64) as usize;
        let end = start + length;
        [
            first + start..first + end.min(count),
            first..first + end.saturating_sub(count),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sky::direction;

    #[test]
    fn pixels_are_healpys() {
        let grid = Healpix { nside: 64 };
        for (ra, dec, ring, nested) in [
            (10.3, 41.2, 8327, 2708),
            (194.95, 27.98, 13067, 10379),
            (359.9, -72.5, 48047, 45333),
            (120.0, 89.5, 1, 8191),
            (266.4, -28.94, 36413, 28830),
        ] {
            assert_eq!(grid.pixel(direction(ra, dec)), ring);
            assert_eq!(grid.nested_pixel(direction(ra, dec)), nested);
        }
    }

    #[test]
    fn centres_lie_in_their_pixels() {
        for nside in [1, 3, 8] {
            let grid = Healpix { nside };
            for pixel in 0..grid.pixels() {
                assert_eq!(grid.pixel(grid.centre(pixel)), pixel);
            }
        }
    }

    #[test]
    fn a_disc_holds_the_pixels_whose_centres_are_near() {
        let discs = [
            (direction(1.0, 3.0), 0.4),
            (direction(200.0, -80.0), 0.9),
            (Vector::z(), 0.3),
        ];
        for nside in [1, 3, 8] {
            let grid = Healpix { nside };
            for (centre, radius) in discs {
                let mut found: Vec<_> = grid.disc(centre, radius).flatten().collect();
                found.sort();

                let is_near = |&pixel: &usize| grid.centre(pixel).angle(&centre) < radius;
                let near: Vec<_> = (0..grid.pixels()).filter(is_near).collect();
                assert_eq!(found, near);
            }
        }
    }
}
