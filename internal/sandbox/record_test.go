package sandbox

import (
	"bytes"
	"encoding/gob"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// releasedRecord returns what the first release wrote with every field set. The file is never written again.
func releasedRecord(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/record-1.gob")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryFieldOfAReleasedRecordIsRead(t *testing.T) {
	want := record{
		Version: 1, Wall: "kubernetes", Handle: `{"pod":"paddock-shop"}`,
		Workspace: recordWorkspace{
			Root: "/src/shop", Dir: "/src/shop/web", GitDirs: []string{"/src/main/.git"},
			Guards: recordGuards{Protect: []string{"Makefile"}, Mask: []string{"*.key"}, Expose: []string{".env.test"}, Git: "open"},
		},
		Trees: []recordTree{
			{Source: "/src/shop", Project: true, Ignores: "*.swp\n", Covers: []recordCover{{"Makefile", "protect"}, {"a.key", "mask"}, {".git", "pin"}}},
			{Source: "/src/main/.git", Git: true},
			{Source: "/state/home", Writable: true},
			{Source: "/etc/motd", IsFile: true},
		},
	}
	var got record
	if err := gob.NewDecoder(bytes.NewReader(releasedRecord(t))).Decode(&got); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v\nwant    %+v", got, want)
	}
	want.Version, want.Trees[0].Dir, want.Trees[0].CarriesIgnored = recordVersion, "/state/copy", true
	want.VolumePlace, want.VolumeName = "ssh://engine", "paddock-1"
	if again := recordOf(want.info()); !reflect.DeepEqual(again, want) {
		t.Errorf("the live types keep %+v\nwant                %+v", again, want)
	}
}

func TestARecordThatCannotBeUsedIsRefused(t *testing.T) {
	released := releasedRecord(t)
	if _, err := readRecord(bytes.NewReader(released)); err != nil {
		t.Errorf("a whole record: %v", err)
	}
	for size := range released {
		if _, err := readRecord(bytes.NewReader(released[:size])); !errors.Is(err, errDamaged) {
			t.Fatalf("its first %d bytes: %v", size, err)
		}
	}
	var newer bytes.Buffer
	if err := gob.NewEncoder(&newer).Encode(record{Version: recordVersion + 1, Wall: "kubernetes", Handle: "pod"}); err != nil {
		t.Fatal(err)
	}
	held, err := readRecord(&newer)
	if !errors.Is(err, store.ErrNewer) || held.Wall != "kubernetes" || held.Handle != "pod" {
		t.Errorf("a newer record: %+v, %v", held, err)
	}
}

// FuzzReadRecord checks that whatever is read can be written, and then reads the same.
func FuzzReadRecord(f *testing.F) {
	f.Add(releasedRecord(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		held, err := readRecord(bytes.NewReader(data))
		if err != nil {
			return
		}
		var written bytes.Buffer
		if err := writeRecord(&written, held); err != nil {
			t.Fatal(err)
		}
		again, err := readRecord(&written)
		if err != nil || !reflect.DeepEqual(again, held) {
			t.Errorf("wrote %+v, and read %+v, %v", held, again, err)
		}
	})
}
