package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// NeedRelease returns a directory that holds the roqd and the roqctl of an earlier commit. They are
// built from git's history once, and kept under .tools.
func NeedRelease(t testing.TB, commit string) string {
	t.Helper()
	top, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	if err != nil || exec.Command("git", "cat-file", "-e", commit+"^{commit}").Run() != nil {
		missing(t, "a git checkout whose history has "+commit)
	}
	root := strings.TrimSpace(string(top))
	dir := filepath.Join(root, ".tools", "release-"+commit)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	// The last step keeps a build that was cut short from being taken for a whole one.
	const script = `git archive "$1" | tar -x -C "$2" && go -C "$2" build -buildvcs=false -o "$3.new/" ./cmd/... && mv "$3.new" "$3"`
	build := exec.Command("sh", "-c", script, "sh", commit, t.TempDir(), dir)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", commit, err, out)
	}
	return dir
}
