use super::*;

fn compile(source: &str) -> Result<Program, String> {
    Program::compile(source, &["it"]).map_err(|error| error.to_string())
}

fn run(source: &str) -> Result<bool, String> {
    let gpu = map([("model", text("a100")), ("numa", int(1)), ("driver", version("550.54.15+b1").unwrap())]);
    let it = map([
        ("domains", map_of_maps([("gpu.example.com", gpu)])),
        ("memory", quantity("40Gi".parse().unwrap())),
        ("shared", boolean(false)),
    ]);
    compile(source)?.holds(&[("it", &it)])
}

#[test]
fn the_libraries_give_kubernetes_answers() {
    let truths = [
        "it.memory.compareTo(quantity('40960Mi')) == 0 && it.memory == quantity('40960Mi')",
        "it.memory.isGreaterThan(quantity('40G')) && !it.memory.isLessThan(quantity('40G')) && it.memory > quantity('1')",
        "quantity('1.5').add(1).sub(quantity('500m')).asInteger() == 2 && !quantity('1m').isInteger()",
        "quantity('-250m').asApproximateFloat() == -0.25 && sign(quantity('-1')) == -1 && !isQuantity('Gi')",
        "it.domains['gpu.example.com'].driver == semver('550.54.15') && semver('1.2.3').minor() == 2",
        "semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1",
        "!isSemver('v1.2') && semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2-rc', true)",
        "cel.bind(gpu, it.domains['gpu.example.com'], gpu.model == 'a100' && gpu.numa < 2) && !it.shared",
        "!has(it.domains['other'].model) && it.domains['other'].?model.orValue('none') == 'none'",
        "!('other' in it.domains) && it.domains.exists(d, d.endsWith('.com')) && size(it.domains) == 1",
        "cel.bind(all, it.domains, size(all['other']) == 0) && it.domains.all(d, m, 'numa' in m)",
        "'A-b'.lowerAscii().split('-') == ['a', 'b'] && ['a', 'b'].join('+').replace('+', '') == 'ab'",
        "[1, 2, 2].isSorted() && ![2, 1].isSorted() && [1, 2].sum() == 3 && [2, 1, 3].min() == 1 && [2, 3].max() == 3",
        "[1, 2, 2].indexOf(2) == 1 && [1, 2, 2].lastIndexOf(2) == 2 && [1].indexOf(5) == -1 && 'ab'.indexOf('b') == 1",
        "sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && [3, 1].sortBy(n, n) == [1, 3]",
        "'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'ab'.findAll('.', 1) == ['a']",
        "'a100'.matches('^a[0-9]+$') && [1, 2, 3].map(n, n * 2).filter(n, n > 2) == [4, 6] && type(1) == int",
        "cel.bind(u, url('https://[::1]:80/a?k=1&k=2'), u.getHost() == '[::1]:80' && u.getHostname() == '::1')",
        "url('/a?k=1&k=2').getQuery() == {'k': ['1', '2']} && url('http://h').getEscapedPath() == '' && !isURL('h')",
        "' aB'.trim().upperAscii().charAt(1) == 'B' && 'abca'.substring(1, 3) == 'bc' && 'aba'.lastIndexOf('a') == 2",
        "'%s-%d'.format(['a', 1]) == 'a-1' && strings.quote('a') == '\"a\"' && 'ab'.startsWith('a') && 'ab'.contains('b')",
        "[[2], [1, 2]].flatten().distinct().sort().reverse().slice(0, 1) == [2] && sets.equivalent([1, 1], [1])",
        "[5, 6].transformList(i, n, i + n) == [5, 7] && {'a': 1}.transformMap(k, n, -n) == {'a': -1}",
        "optional.none().or(optional.of(1)).value() == 1 && [1, 2].exists_one(n, n > 1) && math.least(1, 2) == 1",
        "cel.bind(u, url('HTTP://h:80'), u.getScheme() == 'http' && u.getPort() == '80') && isIP('::1') && !isCIDR('::1')",
        "cidr('10.0.0.0/8').containsIP(ip('10.1.2.3')) && ip('::1').family() == 6 && math.greatest(1, 2) == 2",
    ];
    for source in truths {
        assert_eq!(run(source), Ok(true), "{source}");
    }
}

#[test]
fn errors_of_a_run_name_their_cause() {
    assert_eq!(run("it.domains['gpu.example.com'].modle == 'a'").unwrap_err(), "no such key: modle");
    assert_eq!(run("1").unwrap_err(), "the result is of type int, not bool");
    assert_eq!(run("[].min() == 0").unwrap_err(), "min: the list is empty");
    assert!(run("it.memory.compareTo(5) > 0").unwrap_err().contains("no matching overload for 'compareTo'"));
    assert_eq!(compile("6 * 7").unwrap().integer(&[]), Ok(42));
}

#[test]
fn refusals_have_a_place() {
    assert_eq!(compile("true &&\n  ti.a").unwrap_err(), "line 2, column 3: unknown variable `ti`: use it");
    assert!(compile("it.a.frob()").unwrap_err().ends_with(": unknown function `frob`"));
    assert!(compile("[1].all(x, true) && x").unwrap_err().contains("unknown variable `x`"));
    assert!(compile("it.a ==\n)").unwrap_err().starts_with("line 2, column 1: "));
    assert!(compile("").is_err() && compile("T{a: 1}").is_err());
}

#[test]
fn size_and_nesting_are_bounded() {
    assert!(compile(&format!("'{}'", "a".repeat(MAX_SOURCE_BYTES))).unwrap_err().contains("longer than"));
    let shapes = [("(", ")"), ("[", "]"), ("", ".a"), ("", "[0]"), ("1+", ""), ("true?1:", ""), ("[1].map(x,", ")")];
    for (open, close) in shapes {
        let nested = |depth| format!("{}it{} == 0", open.repeat(depth), close.repeat(depth));
        assert!(compile(&nested(900)).is_err(), "{open}{close}");
        // The deepest one that is allowed must also run.
        let deepest = (1..).map(nested).take_while(|source| compile(source).is_ok()).last().unwrap();
        assert_ne!(run(&deepest), Ok(true), "{deepest}");
    }
    assert_eq!(run(&["it.shared == false"; 400].join(" && ")), Ok(true));
}

#[test]
fn the_cost_is_capped_and_cannot_be_caught() {
    let doubled = (0..12).fold("size(s) > 0".to_owned(), |inner, _| format!("cel.bind(s, s+s+s+s+s+s+s+s, {inner})"));
    let sources = [
        format!("cel.bind(s, 'abcdefgh', {doubled})"),
        format!("cel.bind(s, '{}', s.replace('', s).replace('', s) == '')", "a".repeat(1000)),
        "lists.range(5000).all(a, lists.range(5000)[0] == 0)".to_owned(),
        "lists.range(5000).distinct() == []".to_owned(),
    ];
    for source in sources {
        assert_eq!(run(&format!("{source} || true")).unwrap_err(), "the cost limit of 1000000 is exceeded");
    }
    assert_eq!(run("lists.range(1000).map(n, n).sum() == 499500"), Ok(true));
}

#[test]
fn paths_are_as_long_as_they_are_constant() {
    let paths = |source| Vec::from_iter(compile(source).unwrap().paths().iter().map(|path| path.steps.join("/")));
    assert_eq!(paths("it.a['b.c'].?d[?'e'].hasValue() && has(it.f.g) && 'i' in it.h"), ["a/b.c/d/e", "f/g", "h/i"]);
    assert_eq!(paths("it.a[it.b].c == 1 && it.d.all(k, k.e)"), ["a", "b", "d"]);
    assert_eq!(paths("cel.bind(it, it.a, it.b + .it.c)"), ["a", "c"]);
}
