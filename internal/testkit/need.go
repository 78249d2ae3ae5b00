package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// NeedProgram returns the path of a program. Without it, it calls [Missing], as all Need functions do.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "the program "+name)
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
	Missing(t, fmt.Sprintf("python3 with the modules %v", modules))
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
			Missing(t, jar+" (Debian's libjeromq-java and libmongodb-java)")
		}
	}
	return strings.Join(jars, string(os.PathListSeparator))
}

// Missing skips a test that lacks something, or fails it when ROQ_TEST_NO_SKIP is 1.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("ROQ_TEST_NO_SKIP") == "1" {
		t.Fatalf("this test needs %s, and ROQ_TEST_NO_SKIP=1 forbids skipping it", what)
	}
	t.Skipf("this test needs %s", what)
}
