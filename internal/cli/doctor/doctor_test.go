package doctor

import "testing"

func TestOldLandlockIsAGap(t *testing.T) {
	for abi, want := range map[int]Status{0: Gap, 1: Gap, 8: Gap, 9: OK} {
		if c := checkLandlock(abi); c.Status != want {
			t.Errorf("version %d: got %+v, want %s", abi, c, want)
		}
	}
}
