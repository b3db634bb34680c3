package vm

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func TestEmulationIsAskedForOrWarnedOf(t *testing.T) {
	closed := msg.WithHint(errors.New("permission denied"), "join the group")
	for _, c := range []struct {
		requestedShape string
		known          Accelerator
		unusable       error
		want           string // with ! for a warning
	}{
		{"", "", nil, "kvm tcg!"}, {"", "kvm", nil, "kvm"}, {"", "tcg", nil, "tcg!"}, {"", "kvm", closed, "tcg!"},
		{"tcg", "kvm", nil, "tcg"}, {"tcg", "", closed, "tcg"}, {"kvm", "tcg", nil, "kvm"},
		{"kvm", "", closed, ""}, {"hvf", "", nil, ""},
	} {
		attempts, err := bootAttempts(c.requestedShape, "kvm", c.known, c.unusable)
		var got []string
		for _, attempt := range attempts {
			got = append(got, string(attempt.accelerator)+strings.Repeat("!", min(len(attempt.warning), 1)))
		}
		if strings.Join(got, " ") != c.want || (msg.Hint(err) != "") != (c.want == "") {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestFailedHardwareIsTriedAgainLater(t *testing.T) {
	for accelerator, want := range map[Accelerator]Accelerator{"kvm": "kvm", Emulation: ""} {
		v := acceleratorCacheFor(t.TempDir(), "qemu", "6.1")
		if v.write(accelerator); v.read() != accelerator {
			t.Errorf("%s was not remembered", accelerator)
		}
		if err := os.Chtimes(string(v), time.Time{}, time.Now().Add(-retryHardwareAfter-time.Hour)); err != nil || v.read() != want {
			t.Errorf("an old verdict for %s reads %q: %v", accelerator, v.read(), err)
		}
	}
}

func TestShapes(t *testing.T) {
	for _, c := range []struct {
		limits      spec.Limits
		total, want int64
	}{
		{spec.Limits{}, 64 * gibibyte, 4 * gibibyte}, {spec.Limits{}, 8 * gibibyte, 2 * gibibyte}, {spec.Limits{}, 2 * gibibyte, gibibyte},
		{spec.Limits{Memory: 1e9, CPUs: 1}, 8 * gibibyte, 952 * mebibyte},
		{spec.Limits{Memory: 64 * mebibyte}, gibibyte, 0}, {spec.Limits{CPUs: 0.5}, gibibyte, 0}, {spec.Limits{PIDs: 9}, gibibyte, 0},
	} {
		if got, err := shapeFor(&spec.Spec{Limits: c.limits}, c.total); got.Memory != c.want || (err != nil) != (c.want == 0) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func TestBalloonKeepsItsBoundsAndSettles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		baseline := minMemory + random.Int64N(4*gibibyte)
		ceiling := baseline + random.Int64N(16*gibibyte)
		if next := nextBalloonSize(ceiling, int64(random.Uint64()), baseline, ceiling); next < baseline || next > ceiling {
			t.Fatalf("%d is outside %d to %d", next, baseline, ceiling)
		}
		used, current := random.Int64N(ceiling), ceiling
		for range 100 {
			current = nextBalloonSize(current, current-used, baseline, ceiling)
		}
		if current < used || current > max(baseline, 2*used+1) || current != nextBalloonSize(current, current-used, baseline, ceiling) {
			t.Fatalf("with %d used, between %d and %d, it has %d", used, baseline, ceiling, current)
		}
	}
}

func TestClaimsHoldWhileTheirMachinesRun(t *testing.T) {
	const total = 8 * gibibyte
	dir := t.TempDir()
	large, err := addReservation(dir, reservation{"large", 4 * gibibyte, true}, total)
	small, smallErr := addReservation(dir, reservation{"small", 2 * gibibyte, true}, total)
	if err := errors.Join(err, smallErr); err != nil {
		t.Fatal(err)
	}
	defer small.Close()
	if _, err := addReservation(dir, reservation{"third", 2 * gibibyte, false}, total); !strings.Contains(msg.Hint(err), "paddock down large") {
		t.Errorf("got %v: %s", err, msg.Hint(err))
	}
	large.Close()
	third, err := addReservation(dir, reservation{"third", 2 * gibibyte, false}, total)
	if err != nil {
		t.Fatal(err)
	}
	third.Close()
}

func TestConsoleIsBoundedAndEscaped(t *testing.T) {
	c := captureConsole(io.NopCloser(strings.NewReader(strings.Repeat("flood\r\n", 1<<20) + "\x1b]0;title\a" + strings.Repeat("x", 999))))
	<-c.done
	if tail := c.tail(); len(c.data) > 2*maxConsole || len(tail) > 1000 || strings.ContainsAny(tail, "\x1b\a\r") || !strings.Contains(tail, "title") {
		t.Errorf("%d bytes are kept, and shown as %q", len(c.data), tail)
	}
}
