package main

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestNoticesCoverWhatIsLinked(t *testing.T) {
	data, err := thirdPartyNotices("../../cmd/paddock", runtime.GOARCH, runtime.GOOS)
	if err != nil {
		t.Fatal(err)
	}
	for part, want := range map[string]bool{
		"== go/LICENSE\n": true, "== github.com/spf13/cobra@": true, "Apache License": true, "/NOTICE\n": true,
		"/zstd/internal/xxhash/LICENSE.txt\n": true,
		// These are for tests only, in a package that is not linked, and the builder's own.
		"== github.com/miekg/dns@": false, "/gzhttp/LICENSE": false, "/pkg/mod/": false,
	} {
		if strings.Contains(string(data), part) != want {
			t.Errorf("the notices should have %q: %v", part, want)
		}
	}
}

func TestCodeWithoutALicenceIsNotShipped(t *testing.T) {
	for name, allowed := range map[string]bool{"License.md": true, "COPYING": true, "NOTICE": false, "license.go": false} {
		dir := t.TempDir()
		if err := errors.Join(os.MkdirAll(dir+"/src/lib", 0o755), os.WriteFile(dir+"/"+name, []byte("terms"), 0o644)); err != nil {
			t.Fatal(err)
		}
		err := notices{}.add(linkedPackage{Dir: dir + "/src/lib", ImportPath: "lib"})
		if (err == nil) != allowed {
			t.Errorf("with only %s: %v", name, err)
		}
	}
}
