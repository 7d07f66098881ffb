use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const EFFORTS: [Effort; 3] = [Effort::Least, Effort::Fast, Effort::Best];
const DAY_START_MS: i64 = 20_000 * 86_400_000;
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);
const ODDITIES: [f64; 12] = [
    STALE,
    f64::NAN,
    -0.0,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::MAX,
    f64::MIN,
    5e-324,
    u64::MAX as f64,
    (1u64 << 51) as f64,
    -(1i64 << 51) as f64,
    (1u64 << 53) as f64 + 2.0,
];

fn bits_of(values: &[f64]) -> &[u64] {
    bytemuck::cast_slice(values)
}

/// Encodes, checks that decoding appends the same bits, and returns the encoding.
fn check_values(encoder: &mut Encoder, values: &[f64], effort: Effort) -> Vec<u8> {
    let (mut bytes, mut decoded) = (vec![0xff], vec![7.0]);
    encoder.values(values, effort, &mut bytes);
    assert_eq!(decode_values(&bytes[1..], values.len(), &mut decoded), Ok(()), "{values:?}");
    assert_eq!((decoded[0], bits_of(&decoded[1..])), (7.0, bits_of(values)));
    bytes.split_off(1)
}

/// As `check_values`, for times given from the start of the day.
fn check_times(times: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let times: Vec<i64> = times.into_iter().map(|time| DAY_START_MS + time).collect();
    let (mut bytes, mut decoded) = (vec![0xff], vec![7]);
    Encoder::default().times(DAY_START_MS, &times, &mut bytes);
    assert_eq!(decode_times(&bytes[1..], DAY_START_MS, &mut decoded), Ok(()));
    assert_eq!((decoded[0], &decoded[1..]), (7, &times[..]));
    bytes.split_off(1)
}

fn printed(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap()
}

/// Combines a random shape, spelling, rate of repeats and rate of odd values.
fn random_values(random: &mut StdRng, count: usize) -> Vec<f64> {
    let (shape, spelling) = (random.random_range(0..6), random.random_range(0..11));
    let spread = 1i64 << random.random_range(0..=62) >> random.random_range(0..40);
    let factor = [1, 1, 10, 4096, 3][random.random_range(0..5)];
    let power = 10f64.powi(random.random_range(1..10));
    let [repeats, oddities] =
        [(); 2].map(|()| [0.0, 0.0, 0.0, 0.01, 0.5, 0.95][random.random_range(0..6)]);
    let pool: [i64; 40] = std::array::from_fn(|_| random.random_range(-spread..=spread));
    let mut level = random.random::<i64>() >> random.random_range(0..64);
    let mut next = |index: usize| {
        if !random.random_bool(repeats) {
            let noise = random.random_range(-spread..=spread);
            level = match shape {
                0 => noise,
                1 => level.wrapping_add(noise),
                2 => level.wrapping_add(noise.abs() >> random.random_range(0..20)),
                3 => level.wrapping_add(pool[random.random_range(0..40)]),
                4 => pool[random.random_range(0..40)],
                _ => (index as i64).pow(2).wrapping_add(noise),
            };
        }
        let integer = level.wrapping_mul(factor);
        let number = integer as f64;
        match spelling {
            _ if random.random_bool(oddities) => ODDITIES[random.random_range(0..ODDITIES.len())],
            0 | 1 => number,
            2 => number / power,
            3 => number * (1.0 / power),
            4 => number / 60.0,
            5 => printed(number / 60.0, 15),
            6 => (number / 0.03).round() / 1e4,
            7 => f64::from((number / power) as f32),
            8 => number * std::f64::consts::PI,
            9 => f64::from_bits(integer as u64),
            _ => f64::from_bits(random.random::<u64>() >> (integer & 63)),
        }
    };
    (0..count).map(&mut next).collect()
}

fn random_times(random: &mut StdRng, minutes: i64) -> Vec<i64> {
    let (first, step) = (random.random_range(0..=1440 - minutes), random.random_range(1..=5));
    let kept = [1.0, 0.97, 0.3][random.random_range(0..3)];
    let jitter = [0, 0, 5, 59_999][random.random_range(0..4)];
    let phase = random.random_range(0..60_000 - jitter);
    let mut times = vec![first * 60_000 + phase];
    for minute in (first..first + minutes).step_by(step).skip(1) {
        if random.random_bool(kept) {
            times.push(minute * 60_000 + phase + random.random_range(0..=jitter));
        }
    }
    times
}

/// Every truncation, then every single flipped bit.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let flipped = (0..bytes.len() * 8).map(|bit| {
        let mut copy = bytes.to_vec();
        copy[bit / 8] ^= 1 << (bit % 8);
        copy
    });
    (0..bytes.len()).map(|len| bytes[..len].to_vec()).chain(flipped)
}

/// Decodes `bytes` as values and as times, which must fail cleanly or keep their promises.
fn check_any_bytes(bytes: &[u8], count: usize) {
    let (mut values, mut times) = (Vec::new(), Vec::new());
    let result = decode_values(bytes, count, &mut values);
    assert_eq!(values.len(), if result.is_ok() { count } else { 0 });
    assert_eq!(decode_times(bytes, 0, &mut times).is_err(), times.is_empty());
    assert!(times.iter().all(|time| (0..86_400_000).contains(time)));
    assert!(times.is_sorted_by(|earlier, later| earlier / 60_000 < later / 60_000));
}

#[test]
fn values_survive_exactly() {
    let (mut random, mut encoder) = (StdRng::seed_from_u64(1), Encoder::default());
    for round in 0..2500 {
        let count = random.random_range(1..=[4, 40, 100, 300, COUNT_MAX][round % 5]);
        let values = random_values(&mut random, count);
        for effort in EFFORTS {
            check_values(&mut encoder, &values, effort);
        }
    }
    for oddity in ODDITIES {
        check_values(&mut encoder, &[oddity; COUNT_MAX], Effort::Best);
    }
}

#[test]
fn times_survive_exactly() {
    let mut random = StdRng::seed_from_u64(2);
    for round in 0..600 {
        check_times(random_times(&mut random, [1, 3, 30, 300, 1440][round % 5]));
    }
    check_times([0, 86_399_999]);
    check_times([59_999, 60_000]);
    check_times([0, 1439 * 60_000]);
}

#[test]
fn damage_never_panics_and_truncation_is_noticed() {
    let (mut random, mut encoder) = (StdRng::seed_from_u64(3), Encoder::default());
    for round in 0..120 {
        let values = random_values(&mut random, [1, 9, 70][round % 3]);
        let bytes = check_values(&mut encoder, &values, EFFORTS[round % 2]);
        for copy in damaged(&bytes) {
            check_any_bytes(&copy, values.len());
            if copy.len() < bytes.len() {
                assert_eq!(decode_values(&copy, values.len(), &mut Vec::new()), Err(Corrupt));
            }
        }
        damaged(&check_times(random_times(&mut random, 30))).for_each(|c| check_any_bytes(&c, 30));
    }
    for (bytes, _) in samples() {
        damaged(&bytes).for_each(|copy| check_any_bytes(&copy, SAMPLE_COUNT));
    }
}

#[test]
fn arbitrary_bytes_never_panic() {
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..20_000 {
        let bytes: Vec<u8> = (0..random.random_range(0..60)).map(|_| random.random()).collect();
        check_any_bytes(&bytes, random.random_range(0..=1500));
    }
    (0..=u8::MAX).for_each(|byte| check_any_bytes(&[byte; 4000], COUNT_MAX));
    check_any_bytes(&[3], usize::MAX);
    assert_eq!(decode_times(&check_times([5]), i64::MAX, &mut Vec::new()), Err(Corrupt));
}

/// Checks the size of a day whose values are made from the minute and eight random bits.
#[track_caller]
fn check_size(effort: Effort, bytes_max: usize, mut value: impl FnMut(f64, f64) -> f64) {
    let mut random = StdRng::seed_from_u64(5);
    let day: Vec<f64> = (0..1440).map(|i| value(i.into(), random.random::<u8>().into())).collect();
    let len = check_values(&mut Encoder::default(), &day, effort).len();
    assert!(len <= bytes_max, "{len} bytes with {effort:?}");
}

#[test]
fn simple_shapes_are_small() {
    check_size(Effort::Least, 12, |minute, _| 1e9 + 60.0 * minute);
    check_size(Effort::Least, 1640, |_, noise| (1e6 + noise) * 4096.0);
    for effort in [Effort::Fast, Effort::Best] {
        check_size(effort, 1, |_, _| 0.0);
        check_size(effort, 6, |_, _| 12.34);
        check_size(effort, 12, |minute, _| 1e9 + 60.0 * minute);
        check_size(effort, 10, |minute, _| if minute < 700.0 { 3.0 } else { 4.0 });
        check_size(effort, 1460, |_, noise| (1e6 + noise) * 4096.0);
        check_size(effort, 1460, |_, noise| (1234567.0 + noise) / 100.0);
        check_size(effort, 1480, |minute, noise| if minute == 9.0 { STALE } else { noise });
        check_size(effort, 1750, |_, noise| noise * 0.001);
        check_size(effort, 1440 * 7, |minute, noise| (minute + 1.0).sqrt() + noise.sin());
    }
    check_size(Effort::Best, 30, |minute, _| minute * minute);
    check_size(Effort::Best, 1460, |_, noise| printed((1e5 + noise) / 60.0, 15));
    check_size(Effort::Best, 1460, |_, noise| ((1e5 + noise) / 0.03).round() / 1e4);
    check_size(Effort::Best, 1460, |_, noise| f64::from((noise / 100.0) as f32));
    check_size(Effort::Best, 420, |_, noise| (2.0 + noise % 4.0).ln());
}

#[test]
fn usual_timelines_are_small() {
    let day = || (0..1440).map(|minute| minute * 60_000 + 1234);
    assert!(check_times(day()).len() <= 4);
    assert!(check_times(day().step_by(5)).len() <= 5);
    assert!(check_times(day().filter(|time| !(500..600).contains(&(time / 60_000)))).len() <= 12);
    assert!(check_times(day().take(29).chain([29 * 60_000])).len() <= 12);
    assert!(check_times(day().map(|time| time + time / 60_000 * 7 % 11 % 4)).len() <= 380);
}

const SAMPLE_COUNT: usize = 96;

/// Columns as first released, which between them use every form, rounding and step. The encoder
/// may come to write these values differently; the decoder must always read these bytes.
fn samples() -> Vec<(Vec<u8>, Vec<f64>)> {
    let column = |value: fn(f64, f64) -> f64| -> Vec<f64> {
        let noise = |i: u32| (i.wrapping_mul(i).wrapping_mul(2_654_435_761) >> 29).into();
        (0..SAMPLE_COUNT as u32).map(|i| value(i.into(), noise(i))).collect()
    };
    let columns = [
        column(|_, _| -12.5),
        column(|i, _| 4096.0 * i * i),
        column(|i, noise| if i == 50.0 { STALE } else { noise / 100.0 }),
        column(|_, noise| [0.0, 0.0, 1.0, 2.0, 900.0, 900.0, 900.0, -7e4][noise as usize]),
        column(|i, noise| printed((5950.0 + i + noise) / 60.0, 15)),
        column(|i, noise| ((i * 5.0 + noise) / 0.03).round() / 1e4),
        column(|i, noise| f64::from(((i + noise) / 100.0) as f32)),
        column(|i, noise| if i == 3.0 { 0.5 } else { (2.0 + noise % 3.0).sqrt() }),
        column(|i, noise| (i / 16.0).floor() * 1000.0 + if noise == 3.0 { 777.0 * i } else { 0.0 }),
        column(|i, noise| f64::from_bits(0x7e37_0000_0000_1234 + (i + noise) as u64)),
    ];
    let encodings = include_str!("samples.hex").lines().map(|line| {
        let byte = |at: usize| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
        (0..line.len()).step_by(2).map(byte).collect()
    });
    assert_eq!(encodings.clone().count(), columns.len());
    encodings.zip(columns).collect()
}

#[test]
fn released_columns_still_read() {
    for (bytes, values) in samples() {
        let mut decoded = Vec::new();
        assert_eq!(decode_values(&bytes, SAMPLE_COUNT, &mut decoded), Ok(()));
        assert_eq!(bits_of(&decoded), bits_of(&values));
    }
    let mut times = Vec::new();
    decode_times(&[2, 24, 168, 72, 83, 0], 0, &mut times).unwrap();
    assert_eq!(times, [61_234, 361_234, 661_234]);
    let irregular = [2, 16, 160, 129, 25, 224, 133, 52, 3, 131, 202, 52, 147, 53, 1, 0];
    decode_times(&irregular, 0, &mut times).unwrap();
    assert_eq!(times[3..], [61_234, 121_236, 300_000]);
}
