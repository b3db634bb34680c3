package fuse

import (
	"fmt"
	"runtime"
	"testing"
)

func TestNamesThatAreGoneHoldNoMemory(t *testing.T) {
	const dirs, names, allowed = 16, 10_000, 1 << 20
	c := world(t)
	held := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := held()
	for i := range dirs {
		dir := c.nodes[c.must(opMkdir, c.at("0/free"), words(0o755, 0), texts(fmt.Sprint(i))).u64()]
		c.must(opCreate, dir.id, creating(0, "stays", 0o644).body...)
		for j := range names { // as lookups of what is missing do
			c.setEntry(dirEntry{dir, fmt.Sprint(j)}, nil)
		}
		absent := c.absent
		c.absent = maxAbsent
		c.evictIfCrowded()
		c.absent, c.invalidations = c.absent-maxAbsent+absent, invalidations{}
		if len(dir.children) != 1 || dir.children["stays"] == nil {
			t.Fatalf("%d names are left", len(dir.children))
		}
	}
	if grown := held() - before; grown > allowed {
		t.Errorf("%d bytes are still held", grown)
	}
	runtime.KeepAlive(c)
}

// To drop a name takes a pass over the others, with the guards kept waiting.
func TestFileWithManyNames(t *testing.T) {
	c := world(t)
	free, file := c.at("0/free"), c.at("0/free/file")
	for i := range 2 * maxLinks {
		c.must(opLink, free, longs(file), texts(fmt.Sprint(i)))
	}
	if count := len(c.nodes[file].names); count > maxLinks {
		t.Errorf("%d names are kept", count)
	}
	if c.wantContent(file, "text"); c.at("0/free/file") != file || c.at("0/free/0") != file {
		t.Error("an early name leads to another node")
	}
}
