package balance

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// TestScripts runs testdata/*.txt, where a line is a comment or one of:
//
//	limits publishers=4 rate=10    a new Monitor with these rules, or with "none"
//	7: a=2 b! | starting => out   the sample of second 7, and its decision ("-" for nothing)
//
// Bars part the Exchanges, numbered from 1. Rates are in MB/s, "!" pins a publisher, and "?" is one
// without an ID. The expected decision includes the moves of Evacuate.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			script, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			var memory Memory
			var limits *Limits
			for i, line := range strings.Split(string(script), "\n") {
				if line == "" || line[0] == '#' {
					continue
				}
				if rules, ok := strings.CutPrefix(line, "limits "); ok {
					memory, limits = Memory{}, parseLimits(t, rules)
					continue
				}
				text, want, _ := strings.Cut(line, " => ")
				sample, reversed := parseSample(t, text, limits), parseSample(t, text, limits)
				slices.Reverse(reversed.Exchanges)
				for _, x := range reversed.Exchanges {
					slices.Reverse(x.Publishers)
				}
				for _, s := range []Sample{sample, reversed} {
					if d, _ := Decide(memory, s); describe(d, Evacuate(s.Exchanges)) != want {
						t.Errorf("%s:%d: got %s, want %s", path, i+1, describe(d, Evacuate(s.Exchanges)), want)
					}
				}
				_, memory = Decide(memory, sample)
				if !reflect.DeepEqual(sample, parseSample(t, text, limits)) {
					t.Errorf("%s:%d: the sample was changed", path, i+1)
				}
			}
		})
	}
}

func describe(d Decision, evacuation []Move) string {
	var parts []string
	moves := slices.Concat(evacuation, d.Moves)
	for i, m := range moves {
		parts = append(parts, fmt.Sprintf("%s:%d>%d", m.Publisher, m.From, m.To))
		if i == len(moves)-1 || moves[i+1].Reason != m.Reason {
			parts = append(parts, "("+m.Reason+")")
		}
	}
	if d.ScaleOut {
		parts = append(parts, "out ("+d.Reason+")")
	}
	if d.AtMaximum {
		parts = append(parts, "at maximum ("+d.Reason+")")
	}
	if d.Retire != 0 {
		parts = append(parts, fmt.Sprintf("retire %d (%s)", d.Retire, d.Reason))
	}
	if parts == nil {
		return "-"
	}
	return strings.Join(parts, " ")
}

// parseField reads "name=number", or a bare name as 0.
func parseField(t *testing.T, field string) (string, float64) {
	name, text, ok := strings.Cut(field, "=")
	if !ok {
		return name, 0
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatal(err)
	}
	return name, value
}

func parseLimits(t *testing.T, rules string) *Limits {
	if rules == "none" {
		return nil
	}
	v := map[string]float64{"min": 1, "max": 9, "out": 10, "in": 300}
	for field := range strings.FieldsSeq(rules) {
		name, value := parseField(t, field)
		v[name] = value
	}
	return &Limits{
		Publishers: int(v["publishers"]), MeanRate: v["mean"] * 1e6, Rate: v["rate"] * 1e6,
		CPU: v["cpu"], RAM: v["ram"], Min: int(v["min"]), Max: int(v["max"]),
		AfterScaleOut: time.Duration(v["out"]) * time.Second, BeforeScaleIn: time.Duration(v["in"]) * time.Second,
	}
}

func parseSample(t *testing.T, text string, limits *Limits) Sample {
	second, exchanges, _ := strings.Cut(text, ":")
	at, err := time.ParseDuration(second + "s")
	if err != nil {
		t.Fatal(err)
	}
	s := Sample{At: at, Limits: limits}
	for i, fields := range strings.Split(exchanges, "|") {
		x := &Exchange{Epoch: int64(i + 1), ID: i + 1, Host: fmt.Sprint("host", i+1), Open: true}
		for field := range strings.FieldsSeq(fields) {
			switch name, value := parseField(t, field); name {
			case "starting", "retiring":
				x.Open, x.Retiring = false, name == "retiring"
			case "cpu":
				x.CPU = value
			case "ram":
				x.RAM = value
			default:
				x.Add(Publisher{ID: strings.Trim(name, "!?"), Rate: value * 1e6, Pinned: strings.HasSuffix(name, "!")})
			}
		}
		s.Exchanges = append(s.Exchanges, x)
	}
	return s
}
