package guess

import "testing"

func TestNeedsGit(t *testing.T) {
	for want, lines := range map[bool][]string{
		true: {
			"git status", "/usr/bin/git log", "A=1 B=2 git push", "make;git add .", "x=$(git rev-parse HEAD)", "echo `git describe`", "gh pr create",
			"if git diff --quiet; then :; fi", "ls | xargs -n1 git add", `bash -c "git stash"`, "cat .git/HEAD", "echo x >../.git/config", "git-lfs pull",
		},
		false: {"", "echo git", "grep -r git .", "cat .gitignore", "digit", "ls .github", "curl https://example.com/a.git", "GIT=1 make"},
	} {
		for _, line := range lines {
			if NeedsGit(line) != want {
				t.Errorf("%q: want %v", line, want)
			}
		}
	}
}

func FuzzNeedsGit(f *testing.F) {
	f.Add(`sh -c 'echo "`)
	f.Fuzz(func(t *testing.T, before string) {
		if !NeedsGit(before + "\ngit status") {
			t.Error("git on a line of its own was missed")
		}
	})
}
