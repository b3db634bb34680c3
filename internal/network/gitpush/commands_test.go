package gitpush

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// wire makes a packet of each line, and a flush of an empty one. OLD, NEW, NONE and LONG stand for object ids.
func wire(lines ...string) string {
	ids := strings.NewReplacer("OLD", strings.Repeat("a", 40), "NEW", strings.Repeat("b", 40), "NONE", strings.Repeat("0", 40), "LONG", strings.Repeat("c", 64))
	var b []byte
	for _, line := range lines {
		if line == "" {
			b = append(b, flushPacket...)
		} else {
			b = appendPacket(b, ids.Replace(line))
		}
	}
	return string(b)
}

func certificate(body ...string) string {
	return wire(slices.Concat([]string{"push-cert\x00 report-status", "certificate version 0.1\n"}, body, []string{"push-cert-end\n", ""})...)
}

const begin, end = "-----BEGIN PGP SIGNATURE-----\n", "-----END PGP SIGNATURE-----\n"

func samples() map[string]string {
	return map[string]string{
		flushPacket:             "[] []",
		wire("shallow OLD", ""): "[] []",
		wire("OLD NEW a\x00 report-status", "OLD NONE b\n", "") + "PACK":                              "[{a false} {b true}] []",
		wire("shallow LONG\n", "LONG LONG a\x00object-format=sha256", ""):                             "[{a false}] []",
		wire("OLD NEW a\x00push-options", "", "ci.skip", "") + "PACK":                                 "[{a false}] [ci.skip]",
		certificate("nonce 1\n", "\n", "OLD NEW a\n", begin, "\n", strings.Repeat("A", 64)+"\n", end): "[{a false}] []",

		"":                          "",
		"0001":                      "",
		"0004":                      "",
		"+005a0000":                 "",
		wire("OLD NEW a"):           "",
		wire("", "OLD NEW a", ""):   "",
		wire("OLD LONG a", ""):      "",
		wire("OLD NEW a b", ""):     "",
		wire("OLD NEW a\nb", ""):    "",
		wire("shallow OLD NEW", ""): "",
		wire("OLD NEW a", "OLD NEW b\x00push-options", ""):          "",
		wire("OLD NEW a\x00push-options", "") + "PACK":              "",
		wire("OLD NEW a", "push-cert", ""):                          "",
		wire("push-cert", ""):                                       "",
		certificate("\n", "OLD NEW a\n"):                            "",
		certificate("OLD NEW b\n", "\n", "OLD NEW a\n", begin):      "",
		certificate("\n", "OLD NEW a\n", begin, "OLD NEW b\n"):      "",
		certificate("\n", "OLD NEW a\n", begin, end, begin):         "",
		certificate("x\n\nOLD NEW b\n", "\n", "OLD NEW a\n", begin): "",
		certificate("\n", "OLD NEW a", "b\n", begin):                "",
		certificate("\n", "OLD NEW a\n", begin, "push-cert-end\n"):  "",
	}
}

func TestRead(t *testing.T) {
	for input, want := range samples() {
		got := ""
		if r, err := Read(strings.NewReader(input)); err == nil {
			got = fmt.Sprint(r.Commands, r.Options)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", input, got, want)
		}
	}
	one := wire("OLD NEW a")
	for count, want := range map[int]error{MaxHead/len(one) - 1: nil, MaxHead/len(one) + 1: ErrTooLong} {
		if _, err := Read(strings.NewReader(strings.Repeat(one, count) + flushPacket)); !errors.Is(err, want) {
			t.Errorf("%d commands: %v", count, err)
		}
	}
}

// Any packet that a server could take for a command must be among those reported, and the pack must be left unread.
func FuzzRead(f *testing.F) {
	for input := range samples() {
		f.Add([]byte(input))
	}
	commandLike := regexp.MustCompile(`^(?:[0-9a-fA-F]{40,64} ){2}([^\x00\n]+)`)
	f.Fuzz(func(t *testing.T, input []byte) {
		src := bytes.NewReader(input)
		r, err := Read(src)
		if err != nil {
			return
		}
		if !bytes.Equal(r.Head, input[:len(input)-src.Len()]) {
			t.Fatalf("the head is %q", r.Head)
		}
		packets, _ := (&parser{src: bytes.NewReader(input)}).readSection()
		for _, packet := range packets {
			if m := commandLike.FindStringSubmatch(packet); m != nil && !slices.ContainsFunc(r.Commands, func(c Command) bool { return c.Ref == m[1] }) {
				t.Errorf("%q is not among %v", m[1], r.Commands)
			}
		}
		if report := r.Refuse(make([]string, len(r.Commands)), "why"); report != nil {
			if _, err := (&parser{src: bytes.NewReader(report)}).readSection(); errors.Is(err, ErrMalformed) {
				t.Errorf("the report is %q", report)
			}
		}
	})
}
