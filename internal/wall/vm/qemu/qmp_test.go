package qemu

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
)

func TestAnswerComesAfterEvents(t *testing.T) {
	lines := bufio.NewReader(strings.NewReader("{\"QMP\":{}}\r\n{\"event\":\"STOP\"}\r\n{\"return\":{\"status\":\"active\"}}\r\n{\"error\":{\"desc\":\"no\"}}\r\n"))
	if r, err := readAnswer(lines); err != nil || r.Status != "active" {
		t.Errorf("got %+v, %v", r, err)
	}
	if _, err := readAnswer(lines); err == nil || err.Error() != "QEMU says: no" {
		t.Errorf("got %v", err)
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"error":{"desc":"\u001b[2J\n"}}` + "\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if _, err := readAnswer(bufio.NewReaderSize(bytes.NewReader(sent), maxLine)); err != nil && strings.ContainsAny(err.Error(), "\x1b\r\n") {
			t.Errorf("%q is not escaped", err)
		}
	})
}
