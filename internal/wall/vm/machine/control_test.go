package machine

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func TestReplies(t *testing.T) {
	for sent, want := range map[string]string{
		fmt.Sprintf("n\":1}\n{\"id\":6}\n{\"id\":7,\"version\":%d}\n", Version): "<nil>",
		"{\"id\":7,\"version\":1}\n": "Linux build of this same paddock",
		strings.Repeat("x", 1<<20):   ErrNoReply.Error(),
	} {
		if _, err := readReply(bufio.NewReaderSize(strings.NewReader(sent), maxLine), 7); !strings.Contains(fmt.Sprint(err, msg.Hint(err)), want) {
			t.Errorf("%.40q: got %v, want %s", sent, err, want)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(fmt.Appendf(nil, `{"id":1,"version":%d,"error":"\u001b[2J","hint":"a\nb"}`+"\n", Version))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if _, err := readReply(bufio.NewReaderSize(bytes.NewReader(sent), maxLine), 1); err != nil && strings.ContainsAny(err.Error()+msg.Hint(err), "\x1b\r\n") {
			t.Errorf("%q is not escaped", err)
		}
	})
}

func FuzzSkipPast(f *testing.F) {
	f.Add([]byte("stale MARMARK greeting"), true)
	f.Add(append(bytes.Repeat([]byte("x"), 32<<10-2), "MARK greeting"...), false)
	f.Fuzz(func(t *testing.T, sent []byte, slowly bool) {
		var r io.Reader = bytes.NewReader(sent)
		if slowly {
			r = iotest.OneByteReader(r)
		}
		rest, err := skipPast(r, []byte("MARK"))
		unread, _ := io.ReadAll(r)
		if _, want, found := bytes.Cut(sent, []byte("MARK")); found != (err == nil) || !bytes.Equal(append(rest, unread...), want) {
			t.Errorf("got %q and %q, %v", rest, unread, err)
		}
	})
}
