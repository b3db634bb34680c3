package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

func TestLimitsOfAContainer(t *testing.T) {
	type files = map[string]string
	all := spec.Limits{Memory: 4096, CPUs: 0.5, PIDs: 20}
	for name, c := range map[string]struct {
		files files
		swap  bool
		want  spec.Limits
	}{
		"version 2": {files{"memory.max": "4096", "memory.swap.max": "0", "cpu.max": "50000 100000", "pids.max": "20"}, true, all},
		"version 1": {files{
			"memory/memory.limit_in_bytes": "4096", "cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "pids/pids.max": "20",
		}, false, all},
		"none in version 2":          {files{"memory.max": "max", "cpu.max": "max 100000", "pids.max": "max"}, false, spec.Limits{}},
		"none in version 1":          {files{"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, false, spec.Limits{}},
		"swap is free in version 2":  {files{"memory.max": "4096", "memory.swap.max": "max"}, true, spec.Limits{}},
		"swap is free in version 1":  {files{"memory/memory.limit_in_bytes": "4096"}, true, spec.Limits{}},
		"swap is bound in version 1": {files{"memory/memory.limit_in_bytes": "4096", "memory/memory.memsw.limit_in_bytes": "8192"}, true, spec.Limits{Memory: 8192}},
	} {
		top := t.TempDir()
		for name, content := range c.files {
			path := filepath.Join(top, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(content+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got := openContainer(top).limits(c.swap); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
