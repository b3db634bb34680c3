package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/wall/native"
)

func TestAppArmorProfileNamesThisBinary(t *testing.T) {
	self, _ := os.Executable()
	if c := fix(fmt.Errorf("refused (%w)", native.ErrAppArmor)); !strings.Contains(c, self) {
		t.Errorf("got %+v", c)
	}
	_, commands, _ := strings.Cut(appArmorFix(`/opt/it's a "b"*/paddock`), "\n")
	got, err := exec.Command("sh", "-c", `sudo() { if [ $1 = tee ]; then cat; fi; }; `+commands).Output()
	want := "abi <abi/4.0>,\n" + `profile paddock "/opt/it's a \042b\042\052/paddock" flags=(unconfined) {` + "\n  userns,\n}\n"
	if string(got) != want || err != nil {
		t.Errorf("the commands write %q, %v, want %q", got, err, want)
	}
}

func TestOldLandlockIsAGap(t *testing.T) {
	for abi, want := range map[int]Status{0: Gap, 1: Gap, 8: Gap, 9: OK} {
		if c := landlock(abi); c.Status != want {
			t.Errorf("version %d: got %+v, want %s", abi, c, want)
		}
	}
}
