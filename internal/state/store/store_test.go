package store

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestFirstStartsAtOnceAgreeOnStandIns(t *testing.T) {
	s := Store{State: t.TempDir()}
	var standIns [8]string
	var wg sync.WaitGroup
	for i := range standIns {
		wg.Go(func() {
			box, err := s.Sandbox(ID{"a", "shop"}, "/work/caf\xe9", true)
			if err != nil {
				t.Error(err)
			}
			standIns[i] = box.StandIn("KEY")
		})
	}
	wg.Wait()
	for _, standIn := range standIns {
		if standIn != standIns[0] {
			t.Fatalf("the stand-ins differ: %q", standIns)
		}
	}
	box, _ := s.Sandbox(ID{"a", "shop"}, "/work/caf\xe9", true)
	other, _ := s.Sandbox(ID{"a", "other"}, "/work/other", true)
	if box.StandIn("OTHER") == standIns[0] || other.StandIn("KEY") == standIns[0] {
		t.Error("another secret or sandbox has the same stand-in")
	}
}

func TestARecordThatCannotBeUsedIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 99, "seed": 1}`: "newer",
		`{"version": 1`:              "damaged",
		`{"version": 1, "seed": "x", "workspace": "/elsewhere"}`: "belongs to /elsewhere",
	} {
		s := Store{State: t.TempDir()}
		box, _ := s.Sandbox(ID{"a", "shop"}, "/work", true)
		path := filepath.Join(box.Dir, recordFile)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := s.Sandbox(ID{"a", "shop"}, "/work", true)
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != content {
			t.Errorf("%s gives %v and leaves %s", content, err, after)
		}
	}
}

// A sandbox is found by its name, so a change here would lose every home.
func TestNamesNeverChange(t *testing.T) {
	for workspace, want := range map[string]string{"/home/u/My Shop": "my-shop-ab84cf03", "/srv/日本": "3ff01673"} {
		if got := NameFor(workspace); got != want {
			t.Errorf("NameFor(%q) = %q, want %q", workspace, got, want)
		}
	}
}
