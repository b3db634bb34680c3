package filter

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func filtered(output string, size int, afterKey bool) string {
	f := Filter{MayWriteClipboard: func() bool { return afterKey }}
	var out []byte
	for chunk := range slices.Chunk([]byte(output), size) {
		out = f.Append(out, chunk)
	}
	return string(out)
}

func forTmux(s string) string {
	return "\x1bPtmux;" + strings.ReplaceAll(s, "\x1b", "\x1b\x1b") + stringEnd
}

func forScreen(s string) string { return "\x1bP" + s + stringEnd }

// check filters output between two letters, in chunks of several sizes.
func check(t *testing.T, output string, afterKey bool, want string) {
	t.Helper()
	for _, size := range []int{1, 2, 7, 4096} {
		if got := filtered("a"+output+"z", size, afterKey); got != "a"+want+"z" {
			t.Errorf("%q in chunks of %d gives %q, want a, %q and z", output, size, got, want)
		}
	}
}

func TestOrdinaryOutputPasses(t *testing.T) {
	for _, output := range []string{
		"é日本❯\xff\t\r\n", "\a", "\x1b[1;38:2::1:2:3m\x1b7\x1b(B\x1b[6n\x1b[?2026$p\x1b[22;0t", "\x1b]9;done\a", "\x1b]99;i=1;dôné\x1b\\",
		"\x1b]777;notify;a;b\a", "\x1b]8;;http://a\x1b\\", "\x1b]11;?\a", "\x1bP+q544e\x1b\\", "\x1b_Ga=q;AAAA\x1b\\", "\x1b]1337;File=:AA\a",
		forTmux("\x1b]9;done\a"), forTmux(forTmux("\x1b]99;;done\x1b\\")), forScreen("\x1b]9;done\a"),
		"\x1bP$q q\x1b\\", "\x1bP0;1q#0~\x1b\\", "\x1b_Gi=1,t=d;AAAA\x1b\\", forTmux("\x1b]99;i=1:d=1:a=focus;why?\a"),
		forTmux("\x1b7\x1b[2;3H\x1b_Gi=1,q=2;AAAA\x1b\\\x1b_Gm=0;AA\x1b\\\x1bPq#0~\x1b\\\x1b]1337;File=:AA\a\x1b8"),
	} {
		check(t, output, false, output)
	}
}

func clipboardReads() []string {
	return []string{
		"\x1b]52;c;?\a", "\x1b]52;;?\x1b\\", "\x1b]052;c;?\a", "\x1b]5\n2;c;?\a", "\x1b]52c;?\a", "\x1b]4294967348;c;?\a", "\x1b]52;c;AA;?\a",
		"\x1b\x00\x7f\x05]52;c;?\a", "\x1b]5522;type=read;Lg==\x1b\\", "\x1b]5522;type=write:type=read;Lg==\x1b\\", "\x1b[?5522h",
		forTmux("\x1b]52;c;?\a"), forTmux(forTmux("\x1b]52;c;?\a")), forTmux("\x1b]5") + forTmux("2;c;?\a"),
		forScreen("\x1b]52;c;?\a"), forScreen("\x1b]5") + forScreen("2;c;?\a"), forScreen("\x1b\x1b]52;c;?\a"),
		"\x1bP@kitty-cmd{}\x1b\\",
	}
}

func TestTheClipboardIsNeverRead(t *testing.T) {
	for _, output := range clipboardReads() {
		if got := filtered(output, 1, true); strings.Trim(got, "\x00") != "" {
			t.Errorf("%q gives %q", output, got)
		}
	}
	check(t, "\u009d52;c;?\x9c", true, "52;c;?")
}

func TestTheClipboardIsWrittenOnlyAfterAKey(t *testing.T) {
	long := "\x1b]52;c;" + strings.Repeat("A", 1000) + "\a"
	for _, output := range []string{
		"\x1b]52;c;aGk=\a", "\x1b]52;;\x1b\\", "\x1b]5522;type=write\x1b\\", "\x1b]1337;Copy=:aGk=\a", forTmux("\x1b]52;c;aGk=\a"),
		forScreen(long[:maxScreenString]) + forScreen(long[maxScreenString:]),
	} {
		check(t, output, true, output)
		check(t, output, false, "")
	}
}

func TestNothingMakesTheTerminalType(t *testing.T) {
	for _, output := range []string{
		"\x05", forTmux("\x05"), "\x1b[21t", "\x1b[4294967317t", "\x1b G", "\x1bG", "\x1b[7n", "\x1b[62\"p", "\x1b%@", "\x1b[5i",
		"\x1bP1000p\x1b\\", "\x1bP1;0;1!z05\x1b\\", "\x1bP1;1|17/16\x1b\\", "\x1bP$qa long name\x1b\\", "\x1bP+qay\x1b\\",
		"\x1b_Gi=1,t=d,t=f;AAAA\x1b\\",
	} {
		check(t, output, true, "")
	}
}

func TestNoQueryGoesThroughAMultiplexer(t *testing.T) {
	for _, query := range []string{
		"\x1b[c", "\x1b[>q", "\x1b[?u", "\x1b[?2048h", "\x1bZ", "\x1b]11;?\a", "\x1b]99;i=ay:p=?;\a", "\x1b]1337;ReportCellSize\a",
		"\x1bP+q544e\x1b\\", "\x1b_Gi=1,q=2,q=0;AAAA\x1b\\",
	} {
		check(t, query, true, query)
		check(t, forTmux(query), true, "")
	}
	check(t, forScreen("\x1b]11;?\a"), true, "")
}

func TestAnEndlessStringIsDropped(t *testing.T) {
	if got := filtered("\x1b]9;"+strings.Repeat("x", maxString)+"\az", 1<<20, false); got != "z" {
		t.Errorf("%d bytes passed", len(got))
	}
}

func FuzzFilter(f *testing.F) {
	for _, output := range clipboardReads() {
		f.Add(output, uint8(3))
	}
	forbidden := regexp.MustCompile(`\x05|[\x{80}-\x{9f}]|\x1b\]0*(52|5522)(\D|$)`)
	f.Fuzz(func(t *testing.T, output string, size uint8) {
		got := filtered(output, int(size)+1, false)
		if whole := filtered(output, len(output)+1, false); got != whole {
			t.Errorf("the result is %q in chunks, and %q at once", got, whole)
		}
		if forbidden.MatchString(got) {
			t.Errorf("the result is %q", got)
		}
	})
}

func BenchmarkBulkOutput(b *testing.B) {
	output := bytes.Repeat([]byte("\x1b[32mok\x1b[m   example.com/some/package/with/a/long/name   0.012s\r\n"), 500)
	b.SetBytes(int64(len(output)))
	var f Filter
	var out []byte
	for b.Loop() {
		out = f.Append(out[:0], output)
	}
}
