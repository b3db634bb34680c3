package secrets

import (
	"slices"
	"strings"
	"testing"
)

func TestInCommand(t *testing.T) {
	for text, want := range map[string][]string{
		"npx -y server --port 80":                       nil,
		"run --token one --password=two x":              {"one", "two"},
		`curl -H "Authorization: Bearer abc" https://a`: {"abc"},
		"postgres://me:hunter2@db/x":                    {"hunter2"},
	} {
		if got := InCommand("", text); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func FuzzInCommand(f *testing.F) {
	f.Add("--token", `a --key "b c" --key=d https://u:p@h/?sig=e`)
	f.Fuzz(func(t *testing.T, previous, text string) {
		for _, value := range InCommand(previous, text) {
			if !strings.Contains(text, value) {
				t.Errorf("%q is not in %q", value, text)
			}
		}
	})
}
