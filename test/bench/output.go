package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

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
		Met     bool    `json:"met"`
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
				report.Goals = append(report.Goals, goalReport{g.label, ratio, g.target, g.isMetBy(ratio.Median)})
			}
		}
		reports = append(reports, report)
	}
	text, err := json.MarshalIndent(reports, "", "  ")
	s.Must(err)
	s.Must(os.WriteFile(path, append(text, '\n'), 0o644))
}
