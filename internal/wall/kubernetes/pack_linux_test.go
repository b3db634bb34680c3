package kubernetes

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

func TestPackedBinaryRunsWhetherOrNotItIsSentCompressed(t *testing.T) {
	cache := t.TempDir()
	for _, compressed := range []bool{true, false} {
		p, err := pack(cache, "/proc/self/exe", "/there")
		if kept, _ := os.ReadDir(cache + "/parcels"); err != nil || len(kept) != 1 {
			t.Fatalf("the cache has %v, %v", kept, err)
		}
		var sent bytes.Buffer
		err = p.send(&sent, compressed)
		if line, _ := sent.ReadString('\n'); err != nil || line != strconv.Itoa(sent.Len())+" /there\n" {
			t.Fatalf("%q came before %d bytes, %v", line, sent.Len(), err)
		}
		var content io.Reader = &sent
		if compressed {
			content, _ = gzip.NewReader(content)
		}
		program, _ := io.ReadAll(content)
		path := t.TempDir() + "/program"
		if err := os.WriteFile(path, program, 0o755); err != nil {
			t.Fatal(err)
		}
		if out, err := exec.Command(path, "-test.list=.").Output(); !strings.Contains(string(out), t.Name()) {
			t.Errorf("it printed %q, %v", out, err)
		}
	}
}
