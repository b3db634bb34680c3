package docker

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
)

func claimIn(t *testing.T) (dir string, c *claim) {
	dir, _ = filepath.EvalSymlinks(t.TempDir())
	file, err := os.Create(dir + "/claim")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return dir, &claim{file: file}
}

func TestEverySourceIsFoundWhereTheEngineMountsIt(t *testing.T) {
	dir, c := claimIn(t)
	names := []string{"a", "ab", "c,d", "e:f"}
	if runtime.GOOS == "linux" {
		// The file systems of macOS accept only names that are UTF-8.
		names = append(names, "\xff")
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var mounts []layout.Mount
		for range 1 + random.IntN(5) {
			path := dir
			for range 1 + random.IntN(3) {
				path += "/" + names[random.IntN(len(names))]
			}
			if err := os.MkdirAll(path, 0o755); err != nil {
				t.Fatal(err)
			}
			mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: path, Writable: random.IntN(2) == 0})
		}
		s, err := newStaging(mounts, c.path(), seed%2 == 0)
		if err != nil {
			t.Fatal(err)
		}
		staged := s.mounts()
		for i, m := range s.adaptMounts(mounts) {
			if !slices.ContainsFunc(staged, func(e dockerapi.Mount) bool {
				rest, ok := strings.CutPrefix(m.Source+"/", e.Target+"/")
				return ok && filepath.Join(e.Source, rest) == mounts[i].Source && (!m.Writable || !e.ReadOnly) && strings.ToValidUTF8(e.Source, "") == e.Source
			}) {
				t.Fatalf("seed %d: %+v is not among %+v", seed, m, staged)
			}
		}
	}
}

func TestSourceThatBecameALinkIsRefused(t *testing.T) {
	dir, c := claimIn(t)
	if err := os.Symlink(dir, dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for source, allowed := range map[string]bool{"/claim": true, "/link": false, "/link/claim": false, "/absent": false} {
		if _, err := newStaging([]layout.Mount{{Kind: layout.Bind, Source: dir + source}}, c.path(), false); (err == nil) != allowed {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestReportIsJudged(t *testing.T) {
	dir, c := claimIn(t)
	s, err := newStaging([]layout.Mount{{Kind: layout.Bind, Source: dir}}, c.path(), false)
	if err != nil {
		t.Fatal(err)
	}
	renumber := func(r *report) { r.Files["0"] = fileIdentity{Inode: 1, Type: os.ModeDir} }
	for name, test := range map[string]struct {
		change  func(*report)
		refusal string
	}{
		"as asked":                  {func(*report) {}, ""},
		"in a VM that shares files": {func(r *report) { r.Boot = "other" }, "does not see"},
		"another file":              {renumber, "does not see"},
		"another machine":           {func(r *report) { r.Proof = nil }, "does not see"},
		"a directory made up":       {func(r *report) { r.Proof.Type = os.ModeDir }, "does not see"},
		"a network":                 {func(r *report) { r.Devices = []string{"eth0"} }, "eth0"},
		"no limit":                  {func(r *report) { r.Limits.PIDs = 0 }, "--pids"},
		"a looser limit":            {func(r *report) { r.Limits.CPUs = 0.4 }, "--cpus"},
	} {
		e := &enclosure{client: new(dockerapi.Client), claim: c, files: s, limits: spec.Limits{PIDs: 5, CPUs: 1.0 / 3}}
		r := report{Boot: bootID(), Files: map[string]fileIdentity{"0": s.sources[0].identity}, Proof: &fileIdentity{UID: 7, GID: 8}, Rootless: true, Limits: e.containerLimits()}
		test.change(&r)
		if err := e.checkReport(r); (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, test.refusal)
		} else if err == nil && e.user != (protocol.User{UID: 7, GID: 8}) {
			t.Errorf("%s: the user is %v", name, e.user)
		}
	}
}

func FuzzReport(f *testing.F) {
	f.Add(`{"Files":{"0":{"Inode":1}},"Proof":{}}` + "\nthe link")
	f.Fuzz(func(t *testing.T, input string) {
		from := strings.NewReader(input)
		if _, err := readReport(from); err == nil {
			if _, rest, _ := strings.Cut(input, "\n"); from.Len() != len(rest) {
				t.Errorf("%d bytes of the link are left, of %d", from.Len(), len(rest))
			}
		}
	})
}
