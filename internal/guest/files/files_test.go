package files

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func replying(reply string) Client {
	return func(context.Context, Call) ([]byte, error) { return []byte(reply), nil }
}

func TestBadRepliesAreRefused(t *testing.T) {
	for what, reply := range map[string]string{
		"nothing":          "",
		"no JSON":          "hello\n{}\n",
		"a name of ..":     `{"entries":[{"name":"Li4="}]}` + "\n",
		"a name with /":    `{"entries":[{"name":"YS9i"}]}` + "\n",
		"no name":          `{"entries":[{}]}` + "\n",
		"a negative size":  `{"entries":[{"name":"YQ==","size":-1}]}` + "\n",
		"too many entries": `{"entries":[` + strings.Repeat(`{"name":"YQ=="},`, 6*maxEntries) + `{"name":"YQ=="}]}` + "\n",
	} {
		if _, err := replying(reply).List(t.Context(), "."); !errors.Is(err, errMalformedReply) {
			t.Errorf("%s: %v", what, err)
		}
	}
	if entries, err := replying(`{"entries":[{"name":"Yg=="},{"name":"YQ=="}]}`+"\n").List(t.Context(), "."); err != nil || entries[0].Name() != "a" {
		t.Errorf("a good reply: %v, %v", entries, err)
	}
	if _, _, err := replying("{}\n12345").Read(t.Context(), "f", 0, 4); !errors.Is(err, errMalformedReply) {
		t.Errorf("more than was asked for: %v", err)
	}
	if _, err := replying(`{"error":"\u001b[2J"}`+"\n").Stat(t.Context(), "f", true); err == nil || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("an error with an escape sequence: %q", err)
	}
}

func TestNamesThatAreNoUTF8(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a\xff\n"), nil, 0o600); err != nil {
		lab.Skip(t, "this file system takes no such name")
	}
	entries, err := Client(func(_ context.Context, call Call) ([]byte, error) {
		var reply bytes.Buffer
		err := serve(call.Args[1:], nil, &reply)
		return reply.Bytes(), err
	}).List(t.Context(), dir)
	if err != nil || len(entries) != 1 || entries[0].Name() != "a\xff\n" {
		t.Errorf("got %q, %v", entries, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"info":{"size":1},"entries":[{"name":"YQ==","mode":420}]}` + "\nx")
	f.Add(`{"errno":"EROFS","error":"x"}` + "\n")
	f.Fuzz(func(t *testing.T, reply string) {
		entries, _ := replying(reply).List(t.Context(), ".")
		for _, entry := range entries {
			if filepath.Dir(filepath.Join("/dir", entry.Name())) != "/dir" {
				t.Errorf("%q leads out of its directory", entry.Name())
			}
		}
	})
}
