package history

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

func TestBorrow(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	st := store.Store{State: t.TempDir()}
	open := func(name, workspace string) store.Sandbox {
		box, err := st.Sandbox(store.ID{Namespace: "default", Name: name}, workspace, false)
		must(err)
		return box
	}
	put := func(box store.Sandbox, name, content string) string {
		path := filepath.Join(box.Home(), name)
		must(os.MkdirAll(filepath.Dir(path), 0o700))
		must(os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	patterns := []string{"talks/<slug>*/*.jsonl", "notes/*.md"}
	checkout, ticket := open("checkout", "/shop"), open("ticket", "/work/t")
	ticket.Record.Ticket = &store.Ticket{Repos: []store.Repo{{GitDir: "/shop/.git"}}}
	must(Import(st, checkout, nil, patterns))

	put(checkout, "talks/-shop-sub/a.jsonl", `{"cwd":"/shop/sub"}`+"\n"+`{"cwd":"/shopping"}`+"\n{half")
	must(os.Truncate(put(checkout, "talks/-shop/huge.jsonl", ""), maxFileSize+1))
	put(checkout, "notes/n.md", "note")
	earlier := time.Now().Add(-time.Hour)
	must(os.Chtimes(put(ticket, "talks/-work-t/own.jsonl", ""), earlier, earlier))
	skills := filepath.Dir(put(ticket, "skills/mine", ""))
	must(os.Symlink("skills", filepath.Join(ticket.Home(), "notes")))

	if err := Import(st, ticket, nil, patterns); err == nil || !strings.Contains(err.Error(), "2 of the project's") {
		t.Errorf("the huge file and the link are not reported: %v", err)
	}
	copied := filepath.Join(ticket.Home(), "talks/-work-t-sub/a.jsonl")
	if got, _ := os.ReadFile(copied); string(got) != `{"cwd":"/work/t/sub"}`+"\n"+`{"cwd":"/shopping"}`+"\n" {
		t.Fatalf("the copy holds %q", got)
	}
	if info, _ := os.Stat(copied); !info.ModTime().Before(earlier) {
		t.Error("the copy is newer than the sandbox's own conversation")
	}
	if entries, _ := os.ReadDir(skills); len(entries) != 1 {
		t.Errorf("a link led a write to %v", entries)
	}

	must(os.Remove(filepath.Join(ticket.Home(), "notes")))
	must(os.Remove(copied))
	must(Import(st, ticket, nil, patterns))
	if _, err := os.Stat(filepath.Join(ticket.Home(), "notes/n.md")); err != nil {
		t.Errorf("with the link gone: %v", err)
	}
	if _, err := os.Stat(copied); err == nil {
		t.Error("a copy that was deleted has come back")
	}
}
