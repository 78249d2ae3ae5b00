package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	claim      = regexp.MustCompile(`(?m)^(.+?) +# (prints|says): (.+)$`)
)

// checks has a shell function for each word with which the manual's comments claim something of a command.
const checks = `
trap 'kill $! 2>/dev/null || true; wait' EXIT
prints() { got=$(eval "$2"); [ "$(echo $got)" = "$1" ] || { echo "$2 prints: $got"; exit 1; }; }
says() { got=$(eval "$2" 2>&1); case $got in "$1"*) ;; *) echo "$2 says: $got"; exit 1; esac; }
`

func TestTheManualsTourOfKeyedQueuesRuns(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/keyed.md")
	if err != nil {
		t.Fatal(err)
	}
	_, tour, _ := strings.Cut(string(page), "\n## Try it\n")
	tour, _, _ = strings.Cut(tour, "\n## ")
	script := ""
	for _, block := range shellBlock.FindAllStringSubmatch(tour, -1) {
		script += block[1]
	}
	if !claim.MatchString(script) {
		t.Fatalf("the tour claims nothing:\n%s", script)
	}
	shell := exec.Command("sh", "-ec", checks+claim.ReplaceAllString(script, `$2 '$3' '$1'`))
	shell.Dir, shell.Env = t.TempDir(), append(os.Environ(), "ROQ_GCM="+testkit.Start(t, testkit.Options{}).GCM())
	p := testkit.Spawn(t, shell)
	if p.Wait() != 0 {
		t.Errorf("the tour failed:\n%s%s", p.Stdout(), p.Stderr())
	}
}
