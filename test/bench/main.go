package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/roq-go/roq/internal/testkit"
)

type options struct {
	cases      string
	only       string
	turns      int
	length     time.Duration
	profileDir string
	jsonFile   string
	write      bool
}

func main() {
	var o options
	flag.StringVar(&o.cases, "cases", "", "run only the cases that match this `regexp`: "+caseNames())
	flag.StringVar(&o.only, "only", "", "run only this `contender`, such as roq, nats or redis")
	flag.IntVar(&o.turns, "turns", fewestTurns, "turns of each contender in each case")
	flag.DurationVar(&o.length, "time", 1500*time.Millisecond, "how long a turn sends")
	flag.StringVar(&o.profileDir, "profile", "", "put CPU profiles of roqd and of the load into this `directory`")
	flag.StringVar(&o.jsonFile, "json", "", "write every turn's figures to this `file`")
	flag.BoolVar(&o.write, "write", false, "rewrite the table in "+pagePath+", and draw "+chartPath)
	flag.Parse()

	cases, err := o.choose()
	if err == nil && flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q: choose cases with -cases", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	testkit.Main("bench", func(ctx context.Context) error {
		return testkit.Run(ctx, "", func(s *testkit.Scope) { run(s, o, cases) })
	})
}

// fewestTurns is the least that gives a median and a spread.
const fewestTurns = 3

// choose checks the options, and returns the cases and contenders that they select.
func (o options) choose() ([]benchmark, error) {
	pattern, err := regexp.Compile(o.cases)
	switch {
	case err != nil:
		return nil, fmt.Errorf("-cases: %w", err)
	case o.turns < 1 || o.length <= 0:
		return nil, errors.New("-turns and -time must be above zero")
	case o.write && (o.cases != "" || o.only != "" || o.profileDir != "" || o.turns < fewestTurns):
		return nil, fmt.Errorf("-write needs a whole run of %d turns or more: leave out -cases, -only and -profile", fewestTurns)
	}
	var chosen []benchmark
	for _, b := range benchmarks() {
		if o.only != "" {
			b = b.keeping(func(name string) bool { return name == o.only })
		}
		if pattern.MatchString(b.name) && len(b.contenders) > 0 {
			chosen = append(chosen, b)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("-cases and -only leave nothing to run: -help lists their values")
	}
	return chosen, nil
}

func run(s *testkit.Scope, o options, cases []benchmark) {
	if o.write { // A fault in the page should show now, and not after minutes of measuring.
		pageWith(s, "")
	}
	buildGoPrograms(s)
	_, redisErr := exec.LookPath(redisServer)
	missing := map[string]error{libzmq: buildProxy(s.Context()), redisName: redisErr, redisBatched: redisErr}
	for name, err := range missing {
		if o.write || os.Getenv("ROQ_TEST_NO_SKIP") != "" {
			s.Must(err)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "skipping %s: %v\n", name, err)
		}
	}
	if inMemory(workDir) {
		fmt.Fprintf(os.Stderr, "%s is not on a disk, so the durable figures mean nothing\n", workDir)
	}

	var results []result
	for _, b := range cases {
		if b.pacer != nil && missing[b.goals[0].peer] != nil { // Its peer sets its pace.
			continue
		}
		b = b.keeping(func(name string) bool { return missing[name] == nil })
		results = append(results, takeTurns(s, b, o))
	}

	table := tables(results)
	fmt.Print("\n", table)
	if o.jsonFile != "" {
		writeJSON(s, o.jsonFile, results)
	}
	if o.write {
		s.Must(os.WriteFile(pagePath, []byte(pageWith(s, table)), 0o644))
		s.Must(os.WriteFile(chartPath, []byte(chart(results)), 0o644))
	}
}
