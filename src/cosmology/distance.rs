//! Comoving distance, χ(z) = (c/H₀) ∫ dz/E(z), with E² = Ω_m (1 + z)³ + 1 − Ω_m.

use super::interpolate;

/// In km/s.
pub const SPEED_OF_LIGHT: f64 = 299_792.458;
/// In km/s per Mpc/h.
const HUBBLE_CONSTANT: f64 = 100.0;

/// Between redshift and Mpc/h, to a part in a million.
#[derive(Clone, Debug)]
pub struct Distances {
    omega_m: f64,
    /// χ and z, at even steps of z.
    nodes: Vec<(f64, f64)>,
}

impl Distances {
    pub const MAX_REDSHIFT: f64 = 5.0;
    const STEP: f64 = 5e-4;

    pub fn new(omega_m: f64) -> Self {
        let mut distances = Self {
            omega_m,
            nodes: vec![(0.0, 0.0)],
        };
        for node in 0..(Self::MAX_REDSHIFT / Self::STEP) as usize {
            let (distance, z) = distances.nodes[node];
            let further = SPEED_OF_LIGHT / distances.hubble_rate(z + Self::STEP / 2.0) * Self::STEP;
            distances
                .nodes
                .push((distance + further, (node + 1) as f64 * Self::STEP));
        }
        distances
    }

    /// H(z), in km/s per Mpc/h.
    pub fn hubble_rate(&self, z: f64) -> f64 {
        HUBBLE_CONSTANT * (self.omega_m * (1.0 + z).powi(3) + 1.0 - self.omega_m).sqrt()
    }

    pub fn comoving(&self, z: f64) -> f64 {
        let node = ((z / Self::STEP) as usize).min(self.nodes.len() - 2);
        let [(near, z_near), (far, _)] = [self.nodes[node], self.nodes[node + 1]];
        near + (far - near) * (z - z_near) / Self::STEP
    }

    pub fn redshift(&self, distance: f64) -> f64 {
        interpolate(&self.nodes, distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_astropy_and_einstein_de_sitters_formula() {
        let distances = Distances::new(0.3);
        // FlatLambdaCDM(H0=100, Om0=0.3).comoving_distance
        for (z, published) in [
            (0.1, 292.918141),
            (0.5, 1322.037777),
            (1.0, 2312.680164),
            (3.0, 4448.979805),
        ] {
            assert!(
                (distances.comoving(z) / published - 1.0).abs() < 1e-6,
                "{z}"
            );
            assert!((distances.redshift(published) - z).abs() < 1e-6, "{z}");
        }
        let exact = 2.0 * SPEED_OF_LIGHT / HUBBLE_CONSTANT * (1.0 - 1.2345_f64.powf(-0.5));
        assert!((Distances::new(1.0).comoving(0.2345) / exact - 1.0).abs() < 1e-6);
    }
}
