package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small returns a log whose files hold five of the lines that grow writes.
func small(t testing.TB) (dir string, c chain) {
	dir = t.TempDir()
	c = chainIn(dir)
	c.fileSize = 750
	return dir, c
}

func grow(t testing.TB, c chain, n int) {
	t.Helper()
	_, err := c.append(slices.Repeat([]Event{{Kind: Command, Argv: []string{"make", "test"}}}, n))
	must(t, err)
}

func records(t testing.TB, r *Reader) (all []Record) {
	t.Helper()
	defer r.Close()
	must(t, r.Each(func(l Line) error { all = append(all, l.Record); return nil }))
	return all
}

func firstFault(t testing.TB, c chain) string {
	t.Helper()
	report, err := c.verify()
	if must(t, err); report.Intact {
		return ""
	}
	return strings.TrimPrefix(report.Faults[0].String(), c.dir+"/")
}

func edit(t testing.TB, path string, change func([]string) []string) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.Join(change(slices.Collect(strings.Lines(string(data)))), "")), 0o600))
}

func TestVerifyNamesTheFault(t *testing.T) {
	replace := func(i int, with string) func([]string) []string {
		return func(l []string) []string { l[i] = strings.Replace(l[i], "make", with, 1); return l }
	}
	for _, test := range []struct {
		file        int64
		change      func([]string) []string // nil removes the file
		want, later string
	}{
		{1, slices.Clone[[]string], "", ""},
		{1, replace(2, "fake"), "000001.jsonl:3: this line is not as", ""},
		{1, replace(4, "fake"), "000001.jsonl:5: this line is not as", ""},
		{3, replace(2, "fake"), "000003.jsonl:3: this line is not as", ""},
		{3, replace(0, "longer"), "000003.jsonl:1: this line is not as", ""},
		{3, replace(2, "longer"), "000003.jsonl:3: this line is not as", ""},
		{2, replace(1, `"`), "000002.jsonl:2: this line is not a record", ""},
		{1, func(l []string) []string { return l[1:] }, "000001.jsonl:1: record 2 stands", ""},
		{2, func(l []string) []string { l[1], l[2] = l[2], l[1]; return l }, "000002.jsonl:2: record 8 stands", ""},
		{3, func(l []string) []string { return l[:2] }, "000003.jsonl:3: the end is cut off", "000003.jsonl:3: record 14 stands"},
		{3, func(l []string) []string { l[2] = l[2][:9]; return l }, "000003.jsonl:3: the end is cut off", "000003.jsonl:3: this line is not a"},
		{1, nil, "000001.jsonl: this file is missing", ""},
		{2, nil, "000002.jsonl: this file is missing", ""},
		{3, nil, "000003.jsonl: this file is missing", "000003.jsonl:1: record 14 stands"},
	} {
		_, c := small(t)
		grow(t, c, 13)
		if test.change == nil {
			must(t, os.Remove(c.path(test.file)))
		} else {
			edit(t, c.path(test.file), test.change)
		}
		// The fault must outlast the next write.
		for _, want := range []string{test.want, test.later} {
			if want == "" {
				want = test.want
			}
			if got := firstFault(t, c); !strings.HasPrefix(got, want) || want == "" && got != "" {
				t.Errorf("got %q, want %q", got, want)
			}
			grow(t, c, 1)
		}
	}
}

func TestAWriteCutAtAnyByteIsRepaired(t *testing.T) {
	dir, c := small(t)
	grow(t, c, 1)
	headFile := filepath.Join(c.dir, headName)
	before, _ := os.ReadFile(headFile)
	grow(t, c, 2)
	whole, _ := os.ReadFile(c.path(1))
	for size := bytes.IndexByte(whole, '\n') + 1; size <= len(whole); size++ {
		must(t, errors.Join(os.WriteFile(headFile, before, 0o600), os.WriteFile(c.path(1), whole[:size], 0o600)))
		crashed := firstFault(t, c)
		grow(t, c, 1)
		all, kept, torn := records(t, NewReader(dir)), bytes.Count(whole[:size], []byte("\n")), whole[size-1] != '\n'
		if fault := crashed + firstFault(t, c); fault != "" || (all[kept].Kind == Repair) != torn {
			t.Fatalf("cut at %d: %q, %+v", size, fault, all)
		}
	}
}

func TestALostHeadIsRecordedAndANewerOneRefused(t *testing.T) {
	dir, c := small(t)
	grow(t, c, 7)
	headFile := filepath.Join(c.dir, headName)
	must(t, os.Remove(headFile))
	if got := firstFault(t, c); !strings.HasPrefix(got, "head: ") {
		t.Errorf("got %q", got)
	}
	grow(t, c, 1)
	if all := records(t, NewReader(dir)); firstFault(t, c) != "" || all[7].Kind != Repair {
		t.Errorf("%q, %+v", firstFault(t, c), all)
	}
	must(t, os.WriteFile(headFile, []byte("2 other fields\n"), 0o600))
	if err := Append(dir, RuleChange("allow", "example.com", "")); !errors.Is(err, errNewer) {
		t.Errorf("got %v", err)
	}
}

func TestWritersShareOneChainAndAFollowerMissesNothing(t *testing.T) {
	const writers, each = 8, 9
	dir, c := small(t)
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for range each {
				grow(t, c, 1)
			}
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	r, seen := NewReader(dir), int64(0)
	defer r.Close()
	err := r.Follow(ctx, func(l Line) error {
		if seen++; seen == writers*each {
			cancel()
		}
		if l.Seq != seen {
			return fmt.Errorf("got record %d for %d", l.Seq, seen)
		}
		return nil
	})
	cancel()
	wg.Wait()
	if err != nil || seen != writers*each {
		t.Fatal(seen, err)
	}

	grow(t, c, 100)
	files, _ := c.files()
	if fault := firstFault(t, c); fault != "" || len(files) != maxFiles {
		t.Errorf("after rotation: %q, %v", fault, files)
	}
	all := records(t, NewReader(dir))
	for _, n := range []int{0, 1, 2, 3, 12, 1000} {
		r := NewReader(dir)
		must(t, r.SeekLast(n))
		if got := records(t, r); len(got) != min(n, len(all)) || n > 0 && got[len(got)-1].Seq != seen+100 {
			t.Errorf("the last %d: %+v", n, got)
		}
	}
}

func TestAFloodIsCountedAndHidesNothingElse(t *testing.T) {
	const flood = 100_000
	dir := t.TempDir()
	l := Open(dir, Event{Kind: Start}, func(err error) { t.Error(err) })
	must(t, l.WaitOpened())
	// An allowance that is all but spent keeps the test short.
	l.limiter.refused = budget{spent: burstBytes - 10_000, updated: time.Now()}
	for i := range flood {
		l.Add(Event{Kind: Connection, Verdict: Refused, Host: strconv.Itoa(i) + ".example", Port: 443})
		l.Add(Event{Kind: Guard, Action: "quarantined", Path: "/p/.envrc"})
	}
	l.Add(Event{Kind: Connection, Verdict: Allowed, Host: "example.com"})
	l.Add(Event{Kind: Guard, Action: "quarantined", Path: "/p/.mcp.json"})
	l.Add(Event{Kind: Command, Argv: []string{"true"}})
	must(t, l.Close(Event{Kind: Stop}))

	all, counts := records(t, NewReader(dir)), map[string]int64{}
	for _, r := range all {
		counts[r.Label()+r.Path] += max(1, r.Count)
	}
	want := map[string]int64{"start": 1, "refused": flood, "guard/p/.envrc": flood, "allowed": 1, "guard/p/.mcp.json": 1, "command": 1, "stop": 1}
	if len(all) > 1000 || fmt.Sprint(counts) != fmt.Sprint(want) {
		t.Errorf("%d records count %v", len(all), counts)
	}
	if !l.limiter.admit(Event{Time: time.Now().Add(time.Second), Verdict: Refused}) {
		t.Error("the allowance does not come back")
	}
}

func TestLostEventsAreCounted(t *testing.T) {
	dir, warnings := t.TempDir(), 0
	l := Open(dir, Event{Kind: Start}, func(error) { warnings++ })
	must(t, l.WaitOpened())
	file := l.chain.path(1)
	must(t, errors.Join(os.Rename(file, file+".aside"), os.Mkdir(file, 0o700)))
	for range 3 {
		l.Add(Event{Kind: Command})
		l.Flush()
	}
	must(t, errors.Join(os.Remove(file), os.Rename(file+".aside", file)))
	err := l.Close(Event{Kind: Stop})
	all := records(t, NewReader(dir))
	if err == nil || !strings.Contains(err.Error(), "lacks 3 ") || warnings != 1 || len(all) != 3 || all[1].Kind != Lost || all[1].Count != 3 {
		t.Errorf("%v, %d warnings, %+v", err, warnings, all)
	}
}

func TestCommandLinesAreCleaned(t *testing.T) {
	c := cleaner{}.withSecret("sk-value")
	for line, want := range map[string]string{
		"git|clone|https://me:pw@x.com/a.git":                       "git|clone|https://#@x.com/a.git",
		"psql|postgres://me:p/w@db/x?sslmode=a b":                   "psql|postgres://#@db/x?#",
		"sh|-c|wget 'x.com/a?b' me:pw@x.com; echo sk-value":         "sh|-c|wget 'x.com/a?#' #@x.com; echo #",
		"curl|-u|me:pw|-sSd|a b|-H|Authorization: Bearer t|x.com":   "curl|-u|#|-sSd|#|-H|Authorization: Bearer #|x.com",
		`sh|-c|curl --data '{"a": 1}' -H "X-Api-Key: k" -ume:pw ok`: `sh|-c|curl --data # -H "X-Api-Key: #" -u# ok`,
		"env|GH_TOKEN=t|login|--password=a b|--api-key|k|next":      "env|GH_TOKEN=#|login|--password=#|--api-key|#|next",
		strings.Repeat("a", maxText-4) + "sk-value":                 strings.Repeat("a", maxText-4) + "[hid...",
		"echo|\x1b]0;\n": `echo|\x1b]0;\n`,

		"sh|-c|ls -d a; echo $?; git clone git@x.com:a/b": "",
		"npm|i|https://x.com:8443/@scope/a|a@1|why?":      "",
	} {
		if want = strings.ReplaceAll(want, "#", redacted); want == "" {
			want = line
		}
		if got := strings.Join(c.event(Event{Argv: strings.Split(line, "|")}).Argv, "|"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func FuzzClean(f *testing.F) {
	f.Add(`curl -d "a\"" -H 'Cookie: x' https://a:b@c/?d`, "\xff")
	f.Fuzz(func(t *testing.T, before, after string) {
		const value = "\"vé\x01lue"
		s := before + value + after
		e := cleaner{}.withSecret(value).event(Event{Argv: []string{before, s, after}, Host: s, Path: s, Reason: s})
		for _, got := range append(e.Argv, e.Host, e.Path, e.Reason) {
			if strings.Contains(got, value) || len(got) > maxText+len("...") || strings.ContainsAny(got, "\x1b\n") {
				t.Errorf("%q", got)
			}
		}
	})
}

// Whatever a file holds, it can be read and checked, and a record can be added after it.
func FuzzRead(f *testing.F) {
	_, c := small(f)
	grow(f, c, 3)
	lines, _ := os.ReadFile(c.path(1))
	headFile, _ := os.ReadFile(filepath.Join(c.dir, headName))
	f.Add(lines, headFile)
	f.Add([]byte(`{"v":1,"verdict":"refused","host":"\u001b","allow":[]}`+"\n{"), []byte{})
	f.Fuzz(func(t *testing.T, lines, headFile []byte) {
		dir, c := small(t)
		must(t, errors.Join(os.Mkdir(c.dir, 0o700), os.WriteFile(c.path(1), lines, 0o600), os.WriteFile(filepath.Join(c.dir, headName), headFile, 0o600)))
		_, verifyErr := c.verify()
		appendErr := Append(dir, Event{Kind: Stop})
		r, added := NewReader(dir), false
		defer r.Close()
		readErr := r.Each(func(l Line) error {
			if added = added || l.Kind == Stop; strings.ContainsAny(l.Label()+l.Detail(), "\x1b\n\r") {
				t.Errorf("not escaped: %q", l.Text)
			}
			return nil
		})
		if err := errors.Join(verifyErr, appendErr, readErr); !errors.Is(err, errNewer) && (err != nil || !added) {
			t.Error(err, added)
		}
	})
}

// BenchmarkRun is what the log adds to a run.
func BenchmarkRun(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		l := Open(dir, Event{Kind: Start}, nil)
		must(b, l.WaitOpened())
		l.Add(Event{Kind: Command, Argv: []string{"true"}})
		l.Add(Event{Kind: Exit})
		must(b, l.Close(Event{Kind: Stop}))
	}
}
