package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
)

func TestAgentBlock(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeffagent qwen (\r\n key A a.example:8443 URL\r\n skills ~/.q/skills/\r\n)": "",
		"agent local ( )":                     "",
		"agent ( default claude )":            "with no name",
		"agent claude ( )":                    "built in",
		"agent run ( )":                       "another use",
		"agent Qwen ( )":                      "cannot be an agent's name",
		"agent a ( )\nagent a ( )":            "already",
		"agent a ( key sk-4711 a.example )":   "a variable's name belongs here",
		"agent a ( allow * )":                 "not the name of a host",
		"agent a ( instructions ~/../x )":     "not a path in the home",
		"agent a ( skills ~/. )":              "not a path in the home",
		"agent a ( key A a.example\n env A )": "pass a key's value",
	} {
		f, err := modfile.Parse(FileName, []byte(text))
		if err == nil {
			_, err = parseAgents(f.Agents)
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzAgentBlock(f *testing.F) {
	f.Add("agent qwen ( key A a.example URL\n conversations ~/.qwen/chats )")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := modfile.Parse(FileName, []byte(text))
		if err != nil {
			return
		}
		agents, _ := parseAgents(file.Agents)
		for _, a := range agents {
			for _, path := range append(a.Conversations, a.Instructions, a.Skills) {
				if path != "" && !filepath.IsLocal(path) {
					t.Errorf("%q leaves the home", path)
				}
			}
		}
	})
}
