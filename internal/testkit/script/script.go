// Package script runs tests that pair each command with its expected output. In a script, a line
// "> name word key=value" is a command, and the lines up to the next command are its output. Empty lines
// and lines that start with # are comments. To accept a change of output, run the test with -rewrite.
package script

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var rewrite = flag.Bool("rewrite", false, "write the actual output into the scripts")

// Script is one running script, in a [synctest] bubble of its own.
type Script struct {
	*testing.T
	mu     sync.Mutex
	output []string
}

// Printf adds a line to the output of the current command. Any goroutine may call it.
func (s *Script) Printf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output = append(s.output, fmt.Sprintf(format, args...))
}

// Command is one command of a script.
type Command struct {
	Name    string
	Words   []string
	Options map[string]string
}

// Int parses a number. An empty text is 0.
func (s *Script) Int(text string) int64 {
	n, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	s.Must(err)
	return n
}

// Duration parses a duration. An empty text is 0.
func (s *Script) Duration(text string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	s.Must(err)
	return d
}

// Must ends the test if err is not nil.
func (s *Script) Must(err error) {
	if err != nil {
		s.Helper()
		s.Fatal(err)
	}
}

// Run runs each script in testdata. For each it calls start, which returns the function that executes a
// command. A command is over when that function has returned, and all other goroutines wait.
func Run(t *testing.T, start func(*Script) func(Command)) {
	paths, _ := filepath.Glob("testdata/*.txt") // The pattern is valid.
	if len(paths) == 0 {
		t.Fatal("testdata has no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := &Script{T: t}
				s.run(path, start(s))
			})
		})
	}
}

func (s *Script) run(path string, execute func(Command)) {
	text, err := os.ReadFile(path)
	s.Must(err)
	lines := strings.Split(string(text), "\n")
	isOutput := func(line string) bool { return line != "" && line[0] != '#' && line[0] != '>' }
	var actual []string
	for i, line := range lines {
		if !isOutput(line) {
			actual = append(actual, line)
		}
		if !strings.HasPrefix(line, "> ") {
			continue
		}
		end := i + 1
		for end < len(lines) && isOutput(lines[end]) {
			end++
		}
		execute(parse(line))
		synctest.Wait()
		s.mu.Lock()
		output := s.output
		s.output = nil
		s.mu.Unlock()
		if want := lines[i+1 : end]; !slices.Equal(output, want) && !*rewrite {
			s.Fatalf("%s:%d: %s\n%s\nwant:\n%s", path, i+1, line, strings.Join(output, "\n"), strings.Join(want, "\n"))
		}
		actual = append(actual, output...)
	}
	if *rewrite {
		s.Must(os.WriteFile(path, []byte(strings.Join(actual, "\n")), 0o644))
	}
}

func parse(line string) Command {
	fields := strings.Fields(line)
	c := Command{Name: fields[1], Options: map[string]string{}}
	for _, field := range fields[2:] {
		if key, value, ok := strings.Cut(field, "="); ok {
			c.Options[key] = value
		} else {
			c.Words = append(c.Words, field)
		}
	}
	return c
}
