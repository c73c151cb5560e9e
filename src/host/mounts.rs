//! The host's mount table. A mount point is any bytes, with blanks and backslashes written in octal.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// PID 1's: a sandboxed unit has a table of its own.
pub const TABLE: &str = "proc/1/mountinfo";

#[derive(Debug, PartialEq)]
pub struct Mount {
    /// `major:minor`.
    pub device: Vec<u8>,
    pub point: PathBuf,
}

/// `None` if a line is not a mount, or there is none: half a table must not read as "unmounted".
pub fn parse(table: &[u8]) -> Option<Vec<Mount>> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ');
        let (device, point) = (fields.nth(2)?, fields.nth(1)?);
        fields.any(|field| field == b"-").then(|| Mount { device: device.into(), point: unescape(point) })
    };
    table.strip_suffix(b"\n")?.split(|byte| *byte == b'\n').map(mount).collect()
}

fn unescape(mut text: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(point: &[u8]) -> Vec<u8> {
        let escape = |byte: &u8| match byte {
            b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
            _ => vec![*byte],
        };
        [
            b"36 35 98:0 /mnt1 ".to_vec(),
            point.iter().flat_map(escape).collect(),
            b" rw master:1 - ext4 /dev/x rw\n".into(),
        ]
        .concat()
    }

    #[test]
    fn an_empty_or_torn_table_is_an_error() {
        assert_eq!(parse(b""), None);
        assert_eq!(parse(&line(b"/a")[..30]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_mount_point_reads_back_as_it_is(
            points in prop::collection::vec(
                prop::collection::vec(prop_oneof![1..=255u8, prop::sample::select(&b" \\\n040"[..])], 1..20),
                1..5,
            ),
        ) {
            let mounts = parse(&points.iter().flat_map(|point| line(point)).collect::<Vec<_>>()).unwrap();
            let read: Vec<_> = mounts.into_iter().map(|mount| mount.point.into_os_string().into_vec()).collect();
            prop_assert_eq!(read, points);
        }

        #[test]
        fn bytes_with_no_separator_are_never_a_table(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
            prop_assume!(!bytes.windows(2).any(|pair| pair == b" -"));
            prop_assert_eq!(parse(&bytes), None);
        }
    }
}
