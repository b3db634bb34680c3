package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A baseline that was cut short must not pass for one in which the user's files are missing.
func FuzzBaseline(f *testing.F) {
	f.Add("/p/a b\n\xff", uint(0))
	f.Add("since 1", uint(3))
	f.Fuzz(func(t *testing.T, path string, lost uint) {
		dir, b := t.TempDir(), newBaseline()
		path = strings.ReplaceAll(path, "\x00", "")
		b.known[path], b.since = true, time.Unix(1, 0)
		if err := b.save(dir); err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(dir, baselineFile)
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		lost %= uint(len(data))
		if err := os.WriteFile(file, data[:uint(len(data))-lost], 0o600); err != nil {
			t.Fatal(err)
		}
		if got, ok, err := loadBaseline(dir); err != nil || ok != (lost == 0) || ok && !got.known[path] {
			t.Errorf("less %d bytes: %v, %v, %v", lost, got, ok, err)
		}
	})
}

func TestHarmlessSettings(t *testing.T) {
	for s, want := range map[setting]bool{
		{"remote.a.b.url", "https://[::1]/x"}: true, {"branch.main.merge", "refs/heads/main"}: true,
		{"remote.a.url", "ext::sh"}: false, {"remote.a.uploadpack", "x"}: false, {"core.fsmonitor", "x"}: false,
		{"submodule.a.update", "!x"}: false, {"includeif.a.path", "x"}: false, {"filter.a.clean", "x"}: false,
	} {
		if s.isHarmless() != want {
			t.Errorf("%v: want %v", s, want)
		}
	}
}

// BenchmarkGuard shows what the baseline and the sweep add to a plan.
func BenchmarkGuard(b *testing.B) {
	w := newWorld(b)
	w.sh("repo .; mkdir -p a/x b/x c/x")
	ws := w.find(".")
	b.Run("plan", func(b *testing.B) {
		for b.Loop() {
			w.plan(".")
		}
	})
	b.Run("plan and sweep", func(b *testing.B) {
		for b.Loop() {
			plan, err := ws.Guard(b.Context(), w.host, w.state)
			if err == nil {
				_, err = plan.Guard.Close()
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkLargeTree is a whole run, in trees of 300,000 files: one of 3,000 directories, and one of 10,000.
func BenchmarkLargeTree(b *testing.B) {
	for _, shape := range [][]int{{30, 100, 100}, {10, 10, 10, 10, 30}} {
		w := newWorld(b)
		fill(b, w.host.Home+"/p", shape)
		for _, creates := range []bool{false, true} {
			b.Run(fmt.Sprint(shape, " creates=", creates), func(b *testing.B) {
				for b.Loop() {
					box := &holdingSandbox{}
					g := w.watch(w.find("."), box)
					if creates {
						if err := errors.Join(os.WriteFile(g.Root+"/new", nil, 0o600), os.Remove(g.Root+"/new")); err != nil {
							b.Fatal(err)
						}
					}
					g.Stop(true)
					if _, err := g.Close(); err != nil {
						b.Fatal(err)
					}
					b.StopTimer()
					syscall.Close(box.fd)
					b.StartTimer()
				}
			})
		}
	}
}

// holdingSandbox keeps the watch open as the guest does, which spares the exit its slow last close.
type holdingSandbox struct {
	noSandbox
	fd int
}

func (s *holdingSandbox) Hold(_ context.Context, file *os.File) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Control(func(fd uintptr) { s.fd, _ = syscall.Dup(int(fd)) })
}

// fill makes as many directories at each level as shape says, and as many files in the last.
func fill(b *testing.B, dir string, shape []int) {
	for i := range shape[0] {
		path := fmt.Sprint(dir, "/name", i)
		var err error
		switch {
		case len(shape) > 1:
			err = os.Mkdir(path, 0o700)
			fill(b, path, shape[1:])
		case i == 0:
			err = os.WriteFile(path, nil, 0o600)
		default:
			err = os.Link(dir+"/name0", path)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
