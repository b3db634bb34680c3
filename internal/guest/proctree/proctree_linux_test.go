package proctree

import (
	"os"
	"slices"
	"testing"
)

func TestTargetsAreTheMarkedTheSessionAndTheirDescendants(t *testing.T) {
	const leader, mark = 10, Mark(minMark + 5)
	all := []process{
		{pid: leader, parent: 1, session: leader, mark: mark},
		{pid: 11, parent: 1, session: 11, mark: mark},     // a daemon
		{pid: 12, parent: 1, session: leader},             // has set the limit, and lost its parent
		{pid: 3, parent: 14, session: 3},                  // listed before its parent
		{pid: 14, parent: 11, session: 14},                // has set the limit, and left the session
		{pid: 20, parent: 1, session: 20, mark: mark + 1}, // another command
		{pid: 21, parent: 20, session: 0},
	}
	var got []int
	for _, p := range mark.selectTargets(all, leader) {
		got = append(got, p.pid)
	}
	if got[0] != leader || !slices.Equal(slices.Sorted(slices.Values(got)), []int{3, 10, 11, 12, 14}) {
		t.Errorf("got %v", got)
	}
	if found := Mark(0).selectTargets(all, 0); found != nil {
		t.Errorf("no mark and no leader match %v", found)
	}
}

func TestMarkShowsInProc(t *testing.T) {
	mark := New()
	stat, _ := os.ReadFile("/proc/self/stat")
	limits, _ := os.ReadFile("/proc/self/limits")
	if p, ok := parseProcess(1, stat, limits); !ok || mark == 0 || p.mark != mark || p.parent != os.Getppid() {
		t.Errorf("got %+v, want the mark %d", p, mark)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a) Z 9 9 9 (b")
	f.Fuzz(func(t *testing.T, name string) {
		p, ok := parseProcess(7, []byte("7 ("+name+") S 2 3 4 0"), []byte("Max file locks     55    unlimited  locks\n"))
		if want := (process{pid: 7, parent: 2, session: 4, mark: 55}); !ok || p != want {
			t.Errorf("got %+v", p)
		}
	})
}
