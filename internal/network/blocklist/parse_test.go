package blocklist

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listOf(text string) list {
	return list{table: must(parseTable(must(compile(strings.NewReader(text), header{}))))}
}

func packed(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must(w.Write([]byte(text)))
	w.Close()
	return b.String()
}

const everyForm = `[Adblock Plus 2.0]
! comment
# comment
127.0.0.1 localhost localhost.localdomain
0.0.0.0 0.0.0.0
::1	ip6-localhost
0.0.0.0	h1.test  h2.test#comment
Plain.TEST. # comment
plain.test
*.wild.test
||ad.test^
||zip^|
@@||ok.ad.test^
||deep.ok.ad.test^
bücher.test
||path.test/ads
||option.test^$third-party
@@||ad.test^$script
cosmetic.test##.banner
/ads[0-9]+/
192.0.2.1
last.test`

func TestFormsAndEncodings(t *testing.T) {
	utf16 := func(e unicode.Endianness, bom unicode.BOMPolicy) string {
		return must(unicode.UTF16(e, bom).NewEncoder().String(everyForm))
	}
	for encoding, text := range map[string]string{
		"plain": everyForm, "gzip": packed(everyForm), "CR": strings.ReplaceAll(everyForm, "\n", "\r"),
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(everyForm, "\n", "\r\n"),
		"UTF-16LE":     utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		l := listOf(text)
		if l.Names != 9 || l.Skipped != 6 {
			t.Errorf("%s: %d names, %d skipped", encoding, l.Names, l.Skipped)
		}
		for want, names := range map[bool]string{
			true:  "h1.test h2.test plain.test a.plain.test a.wild.test ad.test a.b.ad.test a.zip xn--bcher-kva.test last.test",
			false: "localhost test xplain.test wild.test ok.ad.test deep.ok.ad.test path.test option.test cosmetic.test",
		} {
			for name := range strings.FieldsSeq(names) {
				if _, got := l.Match(name); got != want {
					t.Errorf("%s: %s is listed: %v", encoding, name, got)
				}
			}
		}
	}
}

func TestTextThatIsNotAListIsRefused(t *testing.T) {
	for _, text := range []string{
		"", "\n", "Not Found", "Forbidden", `{"error":"x.test"}`, "\n<!DOCTYPE html>\nads.test\n", packed(everyForm)[:60],
		"a.test\n" + strings.Repeat("a", maxLine+1),
		must(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(everyForm)),
	} {
		if _, err := compile(strings.NewReader(text), header{}); err == nil {
			t.Errorf("%.40q is taken for a list", text)
		}
	}
	if _, err := compile(io.MultiReader(strings.NewReader(everyForm), iotest.ErrReader(io.ErrUnexpectedEOF)), header{}); err == nil {
		t.Error("half a list is taken for a list")
	}
	if _, err := io.ReadAll(&limitedReader{strings.NewReader("abc"), 2}); err == nil {
		t.Error("the size is not bounded")
	}
	if _, listed := listOf("# nothing yet\n").Match("a.test"); listed {
		t.Error("a list of comments matches")
	}
}

func TestTableAgreesWithALinearSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	name := func() string { return pick("", "a.", "b.", "a.a.", "b.a.") + pick("x.t", "ax.t") }
	for range 500 {
		lines := make([]string, 1+random.IntN(8))
		for i := range lines {
			lines[i] = pick("", "", "", "@@") + "||" + pick("", "*.") + name() + "^"
		}
		l, host := listOf(strings.Join(lines, "\n")), name()
		covers := func(exception string) func(string) bool {
			return func(line string) bool {
				target, ok := strings.CutPrefix(strings.TrimSuffix(line, "^"), exception+"||")
				return ok && must(policy.ParseRule(policy.Deny, target)).Matches(host, 1)
			}
		}
		want := slices.ContainsFunc(lines, covers("")) && !slices.ContainsFunc(lines, covers("@@"))
		rule, got := l.Match(host)
		longer := func(line string) bool {
			return covers("")(line) && len(strings.Trim(line, "|*.^")) > len(strings.Trim(rule.String(), "*."))
		}
		if got != want || got && (!slices.Contains(lines, "||"+rule.String()+"^") || slices.ContainsFunc(lines, longer)) {
			t.Fatalf("%v: %s matches %q, %v", lines, host, rule, got)
		}
	}
}

func TestEveryDamageIsSeen(t *testing.T) {
	file := must(compile(strings.NewReader(everyForm), header{}))
	for i := range file {
		flipped := slices.Clone(file)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, file[:i]} {
			if _, err := parseTable(damaged); err == nil {
				t.Fatalf("damage at byte %d passes", i)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range []string{everyForm, packed(everyForm), "\xff\xfea\x00.\x00b\x00"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var denied []string
		var kinds entryKind
		_, err := parse(strings.NewReader(text), func(name string, k entryKind) {
			if again, _ := policy.ParseName(name); again != name {
				t.Fatalf("%q is not a canonical name", name)
			}
			denied, kinds = append(denied, "a."+name), kinds|k
		})
		if err != nil || kinds&(exceptAll|exceptBelow) != 0 {
			return
		}
		l := listOf(text)
		for _, name := range denied {
			if _, ok := l.Match(name); !ok {
				t.Fatalf("%s is lost", name)
			}
		}
	})
}

func BenchmarkDecisionBesideAMillion(b *testing.B) {
	const million = 1_000_000
	var text strings.Builder
	for i := range million {
		fmt.Fprintf(&text, "ads%d.tracker.example\n", i)
	}
	p := policy.New(policy.Default(), policy.Layer{Name: "list", Lists: []policy.List{listOf(text.String())}})
	// Many names, so that the table does not sit in the processor's cache.
	for label, format := range map[string]string{"Listed": "cdn.ads%d.tracker.example", "Unlisted": "cdn.www%d.shop.example"} {
		names := make([]string, million)
		for i := range names {
			names[i] = fmt.Sprintf(format, i)
		}
		b.Run(label, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if v := p.Name(names[i%million], 443); (v.Outcome == policy.Denied) != (label == "Listed") {
					b.Fatal(v)
				}
			}
		})
	}
}
