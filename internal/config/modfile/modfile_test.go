package modfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const sample = `paddock 1
sandbox shop (  // a comment
    vm ( cpu 4 ) /* two blocks on a line */ machine ( nested )
    network (
        use default ads
        allow api.example.com *.cdn.example.com ip 10.20.0.0/16 # three rules
        allow api.example.com/repos/** GET head x.example.com
        deny source "https://example.com/hosts.txt?a=b"
    )
    secrets ( KEY a.example.com b.example.com shared )
    git ( push example.com/acme/shop agent/* )
    paths ( mask *.pem "é #1" )
    forwards 3000 8080:80 reverse 5432
    shares (
        ~/data /data rw
    )
    env (
        A B
        C = ${C:?set it (now)}
        D="x \"y\"\n"
        E=a=b
        F =
    )
    on create ( "npm ci" "make" )
    on down ( "x" )
    agent (
        instructions "Ask first."
        memory ./seed.md
    )
)
policy ads ( source https://example.com/list#x )
namespace work ( network ( use default corp ) )
`

func listing(f *File) string {
	var b strings.Builder
	for _, block := range slices.Concat([]Block{f.Sandbox}, f.Policies, f.Namespaces) {
		fmt.Fprintf(&b, "%s:\n", block.Name)
		for _, e := range block.Entries {
			fmt.Fprintf(&b, "%d %s\n", e.Pos.Line, e)
		}
	}
	return b.String() + strings.Join(f.Notices, "\n")
}

const sampleListing = `shop:
3 machine cpu 4
3 machine nested
5 network use default
5 network use ads
6 network allow api.example.com
6 network allow *.cdn.example.com
6 network allow ip 10.20.0.0/16
7 network allow api.example.com/repos/** GET head
7 network allow x.example.com
8 network deny source https://example.com/hosts.txt?a=b
10 secrets KEY a.example.com b.example.com shared
11 git push example.com/acme/shop agent/*
12 paths mask *.pem
12 paths mask "é #1"
13 forwards 3000
13 forwards 8080:80
13 network host_port 5432
15 shares ~/data /data rw
18 env A
18 env B
19 env C = ${C:?set it (now)}
20 env D = "x \"y\"\n"
21 env E = a=b
22 env F = ""
24 on create "npm ci"
24 on create make
27 agent instructions "Ask first."
28 agent memory file ./seed.md
ads:
31 network deny source https://example.com/list#x
work:
32 network use default
32 network use corp
f:25: on down is clawk's, and is skipped`

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	wide := func(s string, order binary.AppendByteOrder) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune(s)) {
			out = order.AppendUint16(out, unit)
		}
		return string(out)
	}
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, source := range map[string]string{
		"plain":            sample,
		"BOM and CRLF":     "\ufeff" + crlf,
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"tabs":             strings.ReplaceAll(sample, "    ", "\t"),
		"no-break spaces":  strings.ReplaceAll(sample, "    ", "\u00a0"),
		"no final newline": strings.TrimSpace(sample),
		"capitals":         strings.NewReplacer("sandbox", "Sandbox", "allow", "ALLOW").Replace(sample),
		"UTF-16LE":         wide("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":         wide("\ufeff"+sample, binary.BigEndian),
	} {
		if f, err := Parse("f", []byte(source)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := listing(f); got != sampleListing {
			t.Errorf("%s reads as\n%s", name, got)
		}
	}
}

func TestErrorsGiveThePositionAndTheNextStep(t *testing.T) {
	for source, want := range map[string]string{
		"sandbox (\n  netwerk ( )\n)":                 `f:2:3: "netwerk" is not known in sandbox | did you mean network?`,
		"sandbox ( allow x )":                         `f:1:11: "allow" is not known in sandbox | it belongs in sandbox ( network ( allow ... ) )`,
		"paddock 2\nfuture ( )":                       "f:1:9: this file is in version 2",
		"sandbox (\n network (\n)":                    "f:1:9: this ( is never closed",
		"sandbox ( ) )":                               "f:1:13: this ) closes nothing",
		"sandbox\n(\n)":                               "f:2:1: this ( has no word before it",
		"sandbox ( )\nsandbox b ( )":                  "f:2:1: there is a sandbox on line 1 already",
		"sandbox ( vm ( cpu 1\ncpu 2 ) )":             "f:2:1: cpu is set on line 1 already",
		"sandbox ( vm ( cpu 1 memory 1G ) )":          `f:1:22: "memory" is one word too many`,
		"sandbox ( vm ( cpu = 1 ) )":                  "f:1:20: cpu takes no =",
		"sandbox ( vm ( nested false ) )":             `f:1:23: "false" is one word too many`,
		"sandbox ( env ( A = b c ) )":                 "f:1:17: a line sets one variable",
		"sandbox ( on up npm ci )":                    "f:1:17: a command of several words needs quotes",
		"sandbox ( network ( allow source x ) )":      "f:1:27: a list from the network can only deny",
		"sandbox ( env A = \"x )":                     "f:1:19: this string has no closing quote",
		"sandbox ( env A = “x” )":                     "f:1:19: “ is not a quote here",
		"sandbox ( env A = caf\xe9 )":                 "f:1:22: this is not UTF-8 text",
		"s\x00a\x00":                                  "f:1:2: this is not UTF-8 text | save the file as UTF-8",
		"sandbox ( env A = a\u202eb )":                "f:1:20: an invisible character, U+202E",
		"policy ../x ( )":                             `f:1:8: "../x" cannot be a name`,
		"namespace a ( git ( mode open ) )":           `f:1:15: "git" is not known in namespace`,
		strings.Repeat("a ( ", 17):                    "f:1:67: blocks are nested over 16 deep",
		"#" + strings.Repeat(" ", MaxSize):            "f:1:1: the file is over 1 MiB",
		"sandbox ( paths ( mask /*.pem ) )":           "f:1:24: this comment has no end",
		"sandbox ( secrets ( KEY ) )":                 "f:1:21: this line of secrets has the wrong number",
		"sandbox ( network ( allow GET x.com/a/* ) )": "f:1:27: a method comes after",
	} {
		_, err := Parse("f", []byte(source))
		if got := fmt.Sprint(err, " | ", msg.Hint(err)); !strings.HasPrefix(got, want) || msg.Hint(err) == "" {
			t.Errorf("%.60q gives %s, want %s", source, got, want)
		}
	}
}

func lookup(name string) (string, bool) {
	value, ok := map[string]string{"SET": "v", "EMPTY": ""}[name]
	return value, ok
}

func TestExpand(t *testing.T) {
	const unset, malformed = "(unset)", "(malformed)"
	for value, want := range map[string]string{
		"a${SET}b$SET}": "avb$SET}", "${NO}": "",
		"${SET:-d}": "v", "${EMPTY:-d}": "d", "${EMPTY-d}": "", "${NO-d}": "d", "${NO:-${NO:-${SET}}}!": "v!",
		"${EMPTY?why}": "", "${EMPTY:?why}": unset, "${NO?}": unset, "${SET:-${NO?}}": "v", "${NO:-${NO?}}": unset,
		"${": malformed, "${}": malformed, "${SET:}": malformed, "${SET:+x}": malformed, "${NO:-x": malformed, "${1A}": malformed,
	} {
		got, err := Expand(value, lookup)
		if errors.Is(err, ErrUnset) {
			got = unset
		} else if err != nil {
			got = malformed
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", value, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("\xff\xfes\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse("f", data)
		if err != nil {
			if msg.Hint(err) == "" || !strings.HasPrefix(err.Error(), "f:") {
				t.Fatalf("%q lacks a position or a next step", err)
			}
			return
		}
		for _, e := range file.Sandbox.Entries {
			for _, arg := range e.Args {
				_, _ = Expand(arg, lookup)
				if tokens, err := lex("f", Quote(arg)); err != nil || len(tokens) != 1 || tokens[0].text != arg {
					t.Fatalf("%q, quoted, reads as %v, %v", arg, tokens, err)
				}
			}
		}
	})
}
