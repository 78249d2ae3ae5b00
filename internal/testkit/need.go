package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// NeedProgram returns the path of a program. If that is missing it skips the test, or fails it when
// ROQ_TEST_NO_SKIP is 1, and so do the other Need functions.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		missing(t, "the program "+name)
	}
	return path
}

// pythons has the path of a Python for each import statement that has worked, since trying one is slow.
var pythons sync.Map

// NeedPython returns the path of a Python that has the modules.
func NeedPython(t testing.TB, modules ...string) string {
	t.Helper()
	imports := "import " + strings.Join(append([]string{"sys"}, modules...), ", ")
	if path, ok := pythons.Load(imports); ok {
		return path.(string)
	}
	for _, name := range []string{"/usr/bin/python3", "python3"} { // Only the first sees Debian's modules.
		if probe := exec.Command(name, "-c", imports); probe.Run() == nil {
			pythons.Store(imports, probe.Path)
			return probe.Path
		}
	}
	missing(t, fmt.Sprintf("python3 with the modules %v", modules))
	return ""
}

// NeedJava checks that a JDK is on the PATH, and returns a class path with JeroMQ and BSON.
func NeedJava(t testing.TB) (classPath string) {
	t.Helper()
	NeedProgram(t, "java")
	NeedProgram(t, "javac")
	jars := []string{"/usr/share/java/jeromq.jar", "/usr/share/java/bson.jar"}
	for _, jar := range jars {
		if _, err := os.Stat(jar); err != nil {
			missing(t, jar+" (Debian's libjeromq-java and libmongodb-java)")
		}
	}
	return strings.Join(jars, string(os.PathListSeparator))
}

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
	// The directory gets its name last, so that an interrupted build is not mistaken for a whole one.
	const script = `git archive "$1" | tar -x -C "$2" && go -C "$2" build -buildvcs=false -o "$3.new/" ./cmd/... && mv "$3.new" "$3"`
	build := exec.Command("sh", "-c", script, "sh", commit, t.TempDir(), dir)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", commit, err, out)
	}
	return dir
}

func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("ROQ_TEST_NO_SKIP") == "1" {
		t.Fatalf("this test needs %s, and ROQ_TEST_NO_SKIP=1 forbids skipping it", what)
	}
	t.Skipf("this test needs %s", what)
}
