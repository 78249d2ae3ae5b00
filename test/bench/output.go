package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/roq-go/roq/internal/testkit"
)

const (
	pagePath    = "docs/performance.md"
	chartPath   = "docs/performance.svg"
	beginMarker = "<!-- bench:begin -->"
	endMarker   = "<!-- bench:end -->"
)

// pageWith returns the page as it would be with a new table.
func pageWith(s *testkit.Scope, table string) string {
	old, err := os.ReadFile(pagePath)
	s.Must(err)
	page, err := betweenMarkers(string(old), table)
	s.Must(err)
	return page
}

func betweenMarkers(page, table string) (string, error) {
	before, rest, _ := strings.Cut(page, beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", fmt.Errorf("%s has no place for the table: add the lines %s and %s", pagePath, beginMarker, endMarker)
	}
	return before + beginMarker + "\n\n" + table + "\n" + endMarker + after, nil
}

func writeJSON(s *testkit.Scope, path string, results []result) {
	type goalReport struct {
		Against string  `json:"against"`
		Ratio   spread  `json:"ratio"`
		Target  float64 `json:"target"`
		Outcome string  `json:"outcome,omitempty"`
	}
	type caseReport struct {
		Name  string              `json:"case"`
		Goals []goalReport        `json:"goals,omitempty"`
		Turns map[string][]sample `json:"turns"`
	}
	var reports []caseReport
	for _, r := range results {
		report := caseReport{Name: r.name, Turns: r.samples}
		for _, g := range r.goals {
			if ratio, ok := r.ratio(g); ok {
				report.Goals = append(report.Goals, goalReport{g.label, ratio, g.target, g.outcome(ratio.Median)})
			}
		}
		reports = append(reports, report)
	}
	text, err := json.MarshalIndent(reports, "", "  ")
	s.Must(err)
	s.Must(os.WriteFile(path, append(text, '\n'), 0o644))
}

const skipped = "skipped"

// tables returns the results as Markdown that also reads well on a terminal.
func tables(results []result) string {
	goals := [][]string{{"Case", "Against", "RoQ", "Peer", "Ratio", "Target", "Result"}}
	costs := [][]string{{"Case", "Broker", "Messages a second", "CPU per message", "Peak memory"}}
	for _, r := range results {
		for _, g := range r.goals {
			goals = append(goals, goalRow(r, g))
		}
		for _, c := range r.contenders {
			samples := r.samples[c.name]
			costs = append(costs, []string{
				r.title, c.name, spreadOver(samples, sample.rate).format(formatCount),
				formatNanos(spreadOver(samples, sample.cpuPerMessage).Median),
				threeDigits(spreadOver(samples, sample.peak).Median/1e6) + " MB",
			})
		}
	}
	return "Medians, with the range over the turns in brackets. RoQ and Peer are messages published a second, or delays.\n\n" +
		markdown(goals) + "\n" + markdown(costs)
}

func goalRow(r result, g goal) []string {
	figure := func(name string) string {
		switch samples := r.samples[name]; {
		case len(samples) == 0:
			return skipped
		case g.isDelay():
			return spreadOver(samples, g.figure).format(formatNanos)
		default:
			return formatCount(spreadOver(samples, g.figure).Median)
		}
	}
	ratioText, outcome := "", skipped
	if ratio, ok := r.ratio(g); ok {
		ratioText, outcome = ratio.format(g.formatRatio), g.outcome(ratio.Median)
	}
	return []string{r.title, g.label, figure(roq), figure(g.peer), ratioText, g.formatTarget(), outcome}
}

func markdown(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for n, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				text.WriteString("|" + strings.Repeat("-", width+2))
			}
			text.WriteString("|\n")
		}
	}
	return text.String()
}

func (s spread) format(number func(float64) string) string {
	if s.Least == s.Most {
		return number(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", number(s.Median), number(s.Least), number(s.Most))
}

func (g goal) outcome(ratio float64) string {
	switch {
	case g.target == 0:
		return ""
	case g.isMetBy(ratio):
		return "met"
	default:
		return "missed"
	}
}

func (g goal) formatRatio(ratio float64) string {
	if g.kind == share {
		return fmt.Sprintf("%.0f%%", 100*ratio)
	}
	return threeDigits(ratio) + "×"
}

func (g goal) formatTarget() string {
	switch {
	case g.target == 0:
		return ""
	case g.kind == share:
		return "≥ " + g.formatRatio(g.target)
	case g.isDelay():
		return fmt.Sprintf("≤ %g×", g.target)
	default:
		return fmt.Sprintf("≥ %g×", g.target)
	}
}

func formatCount(n float64) string {
	if n >= 999_500 {
		return threeDigits(n/1e6) + "M"
	}
	return threeDigits(n/1e3) + "k"
}

func formatNanos(ns float64) string {
	switch {
	case ns >= 999_500:
		return threeDigits(ns/1e6) + " ms"
	case ns >= 999.5:
		return threeDigits(ns/1e3) + " µs"
	default:
		return fmt.Sprintf("%.0f ns", ns)
	}
}

func threeDigits(n float64) string {
	switch {
	case n >= 99.95:
		return fmt.Sprintf("%.0f", n)
	case n >= 9.995:
		return fmt.Sprintf("%.1f", n)
	default:
		return fmt.Sprintf("%.2f", n)
	}
}
