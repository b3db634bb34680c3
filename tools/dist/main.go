// Command dist builds paddock's release files. Run it from the top of the source, as make dist does.
//
// The same commit and the same Go give the same bytes: times come from the commit, and no path or user is recorded.
package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const mainPackage = "./cmd/paddock"

func main() {
	out := flag.String("o", "dist", "write to `DIR`, which must not exist")
	flag.Parse()
	platforms := flag.Args()
	if len(platforms) == 0 {
		platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	}
	if err := run(*out, platforms); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

// A release is one commit's programs.
type release struct {
	version string
	time    time.Time
	// programs holds those that have been built, by platform.
	programs map[string][]byte
}

func run(out string, platforms []string) error {
	r := &release{programs: map[string][]byte{}}
	made := map[string][]byte{}
	for _, platform := range platforms {
		if err := r.pack(platform, made); err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(made)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(made[name]), name)
	}
	made["SHA256SUMS"] = sums
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	var errs []error
	for name, data := range made {
		errs = append(errs, os.WriteFile(filepath.Join(out, name), data, 0o644))
	}
	_, err := os.Stdout.Write(sums)
	return errors.Join(append(errs, err)...)
}

// pack adds a platform's files to made.
func (r *release) pack(platform string, made map[string][]byte) error {
	goos, arch, _ := strings.Cut(platform, "/")
	program, err := r.build(goos, arch)
	if err != nil {
		return err
	}
	files, err := sharedFiles(r)
	if err != nil {
		return err
	}
	// Every platform's files hold a build for Linux.
	legal, err := thirdPartyNotices(mainPackage, arch, goos, "linux")
	if err != nil {
		return err
	}
	files[noticesFile] = file{legal, 0o644}
	files["bin/paddock"] = file{program, 0o755}
	if goos != "linux" {
		// Its sandboxes are Linux containers or machines.
		guest, err := r.build("linux", arch)
		if err != nil {
			return err
		}
		files["libexec/paddock/paddock-guest-linux-"+arch] = file{guest, 0o755}
	}
	name := strings.Join([]string{"paddock", r.version, goos, arch}, "-")
	if made[name+".tar.gz"], err = files.under(name).tarball(r.time); err != nil || goos != "linux" {
		return err
	}
	made[fmt.Sprintf("paddock_%s_%s.deb", r.version, arch)], err = debianPackage(r, arch, files)
	return err
}

func buildEnv(goos, arch string) []string {
	return append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
}

func (r *release) build(goos, arch string) ([]byte, error) {
	if program := r.programs[goos+"/"+arch]; program != nil {
		return program, nil
	}
	dir, err := os.MkdirTemp("", "paddock-dist")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "paddock")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=true", "-ldflags=-s -w", "-o", path, mainPackage)
	cmd.Env = buildEnv(goos, arch)
	cmd.Stderr = os.Stderr
	if cmd.Run() != nil {
		return nil, errors.New("go build failed")
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			r.version = strings.TrimPrefix(info.Main.Version, "v")
			r.time, err = time.Parse(time.RFC3339, setting.Value)
		}
	}
	if err != nil || r.time.IsZero() {
		return nil, errors.New("the version and the date come from git, so run this in a clone")
	}
	r.programs[goos+"/"+arch], err = os.ReadFile(path)
	return r.programs[goos+"/"+arch], err
}
