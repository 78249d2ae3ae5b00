package sdk_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

// shop is the manual's order pipeline, on a broker of its own.
type shop struct {
	t      *testing.T
	dir    string
	env    []string
	broker *testkit.Node
	// setUp, parts and lookUps are the page's three blocks of commands.
	setUp, parts, lookUps string
}

func newShop(t *testing.T) *shop {
	t.Helper()
	testkit.NeedProgram(t, "curl")
	cluster := testkit.Start(t, testkit.Options{Processes: true})
	s := &shop{t: t, dir: t.TempDir(), broker: cluster.Node(0)}
	must(t, os.CopyFS(s.dir, os.DirFS(inCheckout(t, "docs/examples/pipeline"))))
	linkModules(t, s.dir, "zeromq")
	copyNodePackage(t, filepath.Join(s.dir, "node_modules/roq"))

	bin, interpreter := t.TempDir(), python(t)
	must(t, os.Symlink(interpreter.Path, filepath.Join(bin, "python3")))
	for _, name := range []string{"roqctl", "roqsql"} {
		must(t, os.Symlink(testkit.Build(t, name, false), filepath.Join(bin, name)))
	}
	s.env = append(interpreter.Env, "PATH="+bin+":"+os.Getenv("PATH"), "ROQ_GCM="+cluster.GCM(), "PYTHONDONTWRITEBYTECODE=1")

	page, err := os.ReadFile(inCheckout(t, "docs/pipeline.md"))
	must(t, err)
	text := strings.NewReplacer("127.0.0.1:5200", s.broker.GatewayAddr(), "http://127.0.0.1:5080", s.broker.URL()).Replace(string(page))
	blocks := regexp.MustCompile("(?ms)^```sh\n(.*?)^```").FindAllStringSubmatch(text, -1)
	s.setUp, s.parts, s.lookUps = blocks[0][1], blocks[1][1], blocks[2][1]
	return s
}

func (s *shop) shell(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// start runs a line that ends in "&", and returns a function that kills the program and starts it again.
func (s *shop) start(line string) (restart func()) {
	script := "exec " + strings.TrimSuffix(line, "&\n")
	process := testkit.Spawn(s.t, s.shell(script))
	return func() {
		if process.HasEnded() {
			s.t.Fatalf("%s has ended by itself", script)
		}
		process.Kill()
		process = testkit.Spawn(s.t, s.shell(script))
	}
}

// ledger returns the steps of each order, and fails if a line is repeated, missing or out of order.
func (s *shop) ledger() map[string][]string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, "ledger.txt"))
	if !errors.Is(err, fs.ErrNotExist) {
		must(s.t, err)
	}
	steps := map[string][]string{}
	for line := range strings.Lines(string(text[:strings.LastIndex(string(text), "\n")+1])) {
		var order, step string
		var number int
		if _, err := fmt.Sscan(line, &order, &number, &step); err != nil || number != len(steps[order])+1 {
			s.t.Fatalf("the ledger has %q after %q: %v", line, steps[order], err)
		}
		steps[order] = append(steps[order], step)
	}
	return steps
}

func TestTheManualsPipelineSurvivesAKillOfEachPart(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	run(t, s.shell(s.setUp))
	restarts := []func(){func() { s.broker.Kill(); s.broker.Start() }}
	for line := range strings.Lines(s.parts) {
		restarts = append(restarts, s.start(line))
	}
	claimed := ""
	for _, claim := range regexp.MustCompile("# prints: (.*)").FindAllStringSubmatch(s.lookUps, -1) {
		claimed += claim[1]
	}
	if got := run(t, s.shell(s.lookUps)); got != claimed {
		t.Fatalf("the page's commands printed %s; want %s", got, claimed)
	}

	// Every second order is paid. Each kill strikes while the shop is writing, and orders are on their way.
	lastSteps := map[string]string{}
	for round, restart := range restarts {
		var placed, paid []string
		for n := range 60 {
			order := fmt.Sprintf("order.%d-%d", round, n)
			placed, lastSteps[order] = append(placed, order), "reminded"
			if n%2 == 0 {
				paid, lastSteps[order] = append(paid, order), "paid"
			}
		}
		sales := testkit.Spawn(t, s.shell("python3 shop.py placed "+strings.Join(placed, " ")+"; python3 shop.py paid "+strings.Join(paid, " ")))
		testkit.Eventually(t, "a new order is booked", func() bool {
			steps := s.ledger()
			return slices.ContainsFunc(placed, func(order string) bool { return steps[order] != nil })
		})
		restart()
		if sales.Wait() != 0 {
			t.Fatal("the shop has failed")
		}
	}
	for order, last := range lastSteps {
		testkit.Eventually(t, order+" is "+last, func() bool { return slices.Contains(s.ledger()[order], last) })
	}
	for order, steps := range s.ledger() {
		var status []string
		value, err := s.broker.Get(t.Context(), "/api/queues/status/last/payload?key="+order)
		must(t, cmp.Or(err, json.Unmarshal([]byte(value), &status)))
		// A kill may hold a payment up until the reminder has gone out.
		right := []string{"placed reminded", "placed paid", "placed reminded paid"}
		if !slices.Equal(status, steps) || !slices.Contains(right, strings.Join(steps, " ")) {
			t.Errorf("%s has the status %q, and the ledger has %q", order, status, steps)
		}
	}
}
