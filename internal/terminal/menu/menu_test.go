package menu

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/terminal/keys"
)

func TestOnlyAConfirmedQuestionAllows(t *testing.T) {
	for name, c := range map[string]struct {
		typed    string
		rows     int
		notReady bool
		want     []string
	}{
		"for now":          {typed: "ay", rows: 24, want: []string{"now a.test"}},
		"for the project":  {typed: "jjjkpy", rows: 2, want: []string{"project b.test"}},
		"declined":         {typed: "any", rows: 24},
		"denied by a rule": {typed: "jjay", rows: 24},
		"unseen question":  {typed: "ay", rows: 1},
		"before the fence": {typed: "ay", rows: 24, notReady: true},
	} {
		var got []string
		m := Menu{
			Refusals:        []Refusal{{Target: "a.test", Allowable: true}, {Target: "b.test", Allowable: true}, {Target: "c.test"}},
			AllowForNow:     func(rule string) error { got = append(got, "now "+rule); return nil },
			AllowForProject: func(rule string) error { got = append(got, "project "+rule); return nil },
			Ready:           !c.notReady,
		}
		for _, key := range c.typed {
			m.Press(keys.Key(key))
			m.Draw(c.rows, 80)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: allowed %q, want %q", name, got, c.want)
		}
	}
}

func TestHostileTextFitsEverySize(t *testing.T) {
	hostile := strings.Repeat("日\x1b[2J\r\n\u202e", 9) + ".evil.test"
	rowStart := regexp.MustCompile(`\x1b\[\d+H\x1b\[m\x1b\[2K\x1b\[\d?m`)
	for rows := 1; rows < 16; rows++ {
		for _, columns := range []int{1, 2, 5, 20, 80} {
			m := Menu{Sandbox: hostile, Ready: true, Quarantined: slices.Repeat([]string{hostile}, 5)}
			m.Refusals = slices.Repeat([]Refusal{{Target: hostile, Allowable: true, Count: 12}}, 9)
			for _, key := range "jjjjjjjja" {
				m.Press(keys.Key(key))
				lines := rowStart.Split(string(m.Draw(rows, columns)), -1)[1:]
				for _, l := range lines {
					l = strings.TrimSuffix(l, "\x1b[m")
					if len(lines) > rows || widthOf(l) > columns || strings.ContainsFunc(l, func(r rune) bool { return !unicode.IsPrint(r) }) {
						t.Fatalf("at %dx%d, one of %d rows is %q", columns, rows, len(lines), l)
					}
				}
			}
		}
	}
	if text := NoticeTexts(Refusal{Target: hostile})[0]; strings.ContainsAny(text, "日\x1b") || !strings.Contains(text, ".evil.test") {
		t.Errorf("the notice is %q", text)
	}
}
