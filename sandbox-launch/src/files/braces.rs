//! `{a/b,c}` spans folders, which matching name by name cannot, so it is written out as two rules.

const MAX_ALTERNATIVES: usize = 256;

/// The rules that `rule` stands for. None has a slash inside braces.
pub(super) fn write_out(rule: &str) -> Result<Vec<String>, String> {
    let (mut pending, mut done) = (vec![rule.to_owned()], Vec::new());
    while let Some(rule) = pending.pop() {
        let Some(marks) = group_with_slash(&rule) else {
            done.push(rule);
            continue;
        };
        let (before, after) = (&rule[..marks[0]], &rule[marks[marks.len() - 1] + 1..]);
        for pair in marks.windows(2).rev() {
            pending.push([before, &rule[pair[0] + 1..pair[1]], after].concat());
        }
        if done.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(format!(
                "its braces stand for more than {MAX_ALTERNATIVES} paths"
            ));
        }
    }
    Ok(done)
}

/// Where the first such group has its opening brace, its commas and its closing brace.
fn group_with_slash(rule: &str) -> Option<Vec<usize>> {
    let (mut marks, mut depth, mut at) = (Vec::new(), 0usize, 0);
    while let Some(rest) = rule.as_bytes().get(at..) {
        let until = |from: usize, end: u8| {
            Some(from + rest.get(from..)?.iter().position(|&byte| byte == end)?)
        };
        match rest {
            [b'$', b'{', ..] => at += until(2, b'}')?,
            [b'[', b'!' | b'^', ..] => at += until(3, b']').unwrap_or(0),
            [b'[', ..] => at += until(2, b']').unwrap_or(0),
            [b'{', ..] => {
                marks.extend((depth == 0).then_some(at));
                depth += 1;
            }
            [b',', ..] if depth == 1 => marks.push(at),
            [b'}', ..] if depth > 1 => depth -= 1,
            [b'}', ..] if depth == 1 => {
                marks.push(at);
                if rule[marks[0]..at].contains('/') {
                    return Some(marks);
                }
                (marks, depth) = (Vec::new(), 0);
            }
            _ => {}
        }
        at += 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_with_a_slash_are_written_out() {
        for (rule, expected) in [
            ("{a,b}/{c/d,é}.x", "{a,b}/c/d.x {a,b}/é.x"),
            ("{a/{b,c},{d/e,f}}", "a/{b,c} d/e f"),
            ("${X:-a/b,c}/[{]/,[}]", "${X:-a/b,c}/[{]/,[}]"),
            ("{~/a,${X}/b,}", "~/a ${X}/b "),
            ("{a/b", "{a/b"),
        ] {
            assert_eq!(write_out(rule).unwrap().join(" "), expected);
        }
        assert!(write_out(&"{a/,b/}".repeat(40)).is_err());
    }
}
