package bench

import (
	"archive/tar"
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// sources returns an archive of 10,000 files of up to 4 KB, twenty to a directory.
func sources(random []byte) string {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := range 10_000 {
		dir, made := fmt.Sprintf("src/%d/%d/", i/400, i/20), time.Unix(1e9, 0)
		if i%20 == 0 {
			_ = w.WriteHeader(&tar.Header{Name: dir, Mode: 0o755, ModTime: made})
		}
		content := fmt.Appendf(nil, "%x\n", random[i:][:100+i*37%1900])
		_ = w.WriteHeader(&tar.Header{Name: fmt.Sprint(dir, i, ".txt"), Mode: 0o644, Size: int64(len(content)), ModTime: made})
		w.Write(content)
	}
	w.Close()
	return archive.String()
}

func machineFiles(r *rig) []row {
	const disk = "/project"
	r.UseVM(lab.Debian)
	r.WriteFile("sources.tar", sources(r.block))
	r.WriteFile(".gitignore", ".env\n*.tar\n")
	r.Sh("tar xf sources.tar && git add . && git -c gc.auto=0 commit -qm sources && git gc -q && tar cf repo.tar .git .gitignore download").OK()
	up := func() float64 {
		cmd := r.Command("paddock", "up")
		cmd.Limit = 10 * lab.Timeout
		result := cmd.Run()
		result.OK()
		return result.Took.Seconds()
	}
	firstUp := figures{paddock: up()}
	// The guest's own clock leaves out the start of a command.
	seconds := func(dir, script string) float64 {
		cmd := r.Command("paddock", "exec", "--", "bash", "-ec", "cd "+dir+"; TIMEFORMAT=%R; { time { "+script+"; } >/dev/null; } 2>&1")
		cmd.Limit = 10 * lab.Timeout
		return must(strconv.ParseFloat(cmd.Run().OK(), 64))
	}
	seconds(".", "cp *.tar /; mkdir "+disk+"; cd "+disk+"; tar xf /sources.tar; tar xf /repo.tar --no-same-owner; git status; sync")
	places := sandboxes{baseline: []string{disk}, paddock: []string{r.Project}}

	var laterUp figures
	first := r.compare(3, places, func(dir []string) float64 {
		r.Paddock("down").OK()
		laterUp.paddock = up()
		return seconds(dir[0], "git status")
	})
	status := r.compare(7, places, func(dir []string) float64 { return seconds(dir[0], "git status") })
	round, landed := 0, figures{}
	unpack := r.compare(3, places, func(dir []string) float64 {
		round++
		defer seconds(".", "sync") // or the disk's writing would fall into the next round
		began := time.Now()
		took := seconds(dir[0], fmt.Sprint("tar xf /sources.tar --one-top-level=unpacked", round))
		if dir[0] == disk {
			landed.baseline = time.Since(began).Seconds()
		} else {
			landed.paddock = time.Since(began).Seconds()
		}
		return took
	})
	return []row{
		{"git status in a machine, against its disk", "%.2f s", status, status.paddock / status.baseline, "%.2f times its time", atMost(3)},
		{"The first git status after a boot, against its disk", "%.2f s", first, first.paddock / first.baseline, "%.2f times its time", atMost(3)},
		{"Unpacking in a machine, against its disk", "%.2f s", unpack, unpack.paddock / unpack.baseline, "%.2f times its time", atMost(1.5)},
		{"The same, until all has landed", "%.2f s", landed, landed.paddock / landed.baseline, "%.2f times its time", target{}},
		{"A machine's first start on 10,000 files", "%.1f s", firstUp, firstUp.paddock, "%.1f s", target{}},
		{"A later one", "%.1f s", laterUp, laterUp.paddock, "%.1f s", target{}},
	}
}
