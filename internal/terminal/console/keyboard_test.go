package console

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
)

// A desk is a keyRouter and a display whose screen is a file.
type desk struct {
	*keyRouter
	t       *testing.T
	got     bytes.Buffer
	allowed []string
	offers  int
}

func newDesk(t *testing.T) *desk {
	screen, err := os.CreateTemp(t.TempDir(), "screen")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { screen.Close() })
	d := &desk{t: t}
	term := &terminal{screen: screen, saved: new(unix.Termios), recorded: replay.New(protocol.Size{Rows: 24, Cols: 80})}
	d.keyRouter = &keyRouter{ctx: t.Context(), command: &d.got, display: newDisplay(term, func() {}), controls: &Controls{
		Box: store.Sandbox{Dir: t.TempDir()},
		Refusals: func(context.Context, time.Time) ([]menu.Refusal, error) {
			return []menu.Refusal{{Target: "a.test", Allowable: true}}, nil
		},
		AllowForNow: func(rule string) error { d.allowed = append(d.allowed, rule); return nil },
		OfferImage:  func(ImageReader) (string, error) { d.offers++; return "", nil },
	}}
	return d
}

func (d *desk) send(input string) {
	if _, err := d.Write([]byte(input)); err != nil {
		d.t.Fatal(err)
	}
}

func (d *desk) written() string {
	written, err := os.ReadFile(d.display.terminal.screen.Name())
	if err != nil {
		d.t.Fatal(err)
	}
	return string(written)
}

func TestOnlyKeysAfterTheFenceAnswerTheMenu(t *testing.T) {
	d := newDesk(t)
	d.send("\x1e")
	const early, late = "\x1b[0n\x1b[99;99R", "\x1b]11;ay\a"
	d.send(strings.Repeat(early, 2*fenceQueries) + "ay")
	for _, query := range regexp.MustCompile(`(\x1b\[\d+;\d+)H\x1b\[6n`).FindAllStringSubmatch(d.written(), -1) {
		d.send(query[1] + "R")
	}
	d.send(late + "\x1b[200~ay\x1b[201~")
	d.display.show([]byte("over the menu"))
	if d.allowed != nil || strings.Contains(d.written(), "over the menu") {
		t.Errorf("allowed %q, with this on the screen: %q", d.allowed, d.written())
	}
	d.send("ayq")
	if !slices.Equal(d.allowed, []string{"a.test"}) || !strings.HasSuffix(d.written(), "over the menu") {
		t.Errorf("allowed %q, with this on the screen: %q", d.allowed, d.written())
	}
	if want := strings.Repeat(early, 2*fenceQueries) + late; d.got.String() != want {
		t.Errorf("the command got %q, want its replies alone", d.got.String())
	}
}

func TestTheSecondMenuKeyGoesToTheCommand(t *testing.T) {
	d := newDesk(t)
	d.send("\x1e\x1ex")
	if got := d.got.String(); got != "\x1ex" {
		t.Errorf("the command got %q", got)
	}
}

func TestOnlyAKeyOpensTheClipboard(t *testing.T) {
	const write = "\x1b]52;c;aGk=\a"
	d := newDesk(t)
	d.send("\x1b[0n\x1b[I\x1b[200~\x16\x1b[201~\x1b")
	d.display.show([]byte(write))
	if d.offers != 0 || d.written() != "" {
		t.Errorf("with no key, there were %d offers and the output %q", d.offers, d.written())
	}
	d.send("\x16")
	d.display.show([]byte(write))
	d.display.lastKey.Store(new(time.Now().Add(-clipboardWriteTime)))
	d.display.show([]byte(write))
	if d.offers != 1 || d.written() != write {
		t.Errorf("with a key, there were %d offers and the output %q", d.offers, d.written())
	}
}

func TestTheCommandGetsNoClipboardInAReply(t *testing.T) {
	const input = "a52;b\x1b]52;c;aGk=\a\u009d52;;aGk=\u009c\x1b]5522;type=read;aGk=\x1b\\\x1b]11;rgb:0/0/0\az"
	const want = "a52;b\x1b]52;\a\u009d52;\u009c\x1b]5522;\x1b\\\x1b]11;rgb:0/0/0\az"
	for _, size := range []int{1, 3, len(input)} {
		d := newDesk(t)
		for chunk := range slices.Chunk([]byte(input), size) {
			d.send(string(chunk))
		}
		if got := d.got.String(); got != want {
			t.Errorf("in chunks of %d, the command got %q", size, got)
		}
	}
}

func TestNoticesCannotFlood(t *testing.T) {
	var pacer noticePacer
	start, notices := time.Now(), 0
	for now := start; now.Sub(start) < time.Hour; notices++ {
		refusals := []menu.Refusal{{Target: fmt.Sprint(notices), Allowable: true, Last: now}}
		_, pause, found := pacer.next(refusals, time.Time{}, now)
		if _, _, again := pacer.next(refusals, time.Time{}, now); !found || again {
			t.Fatalf("a new host is announced: %v, and again: %v", found, again)
		}
		now = now.Add(noticeTime + pause)
	}
	if notices > 25 {
		t.Errorf("an hour has %d notices", notices)
	}
}
