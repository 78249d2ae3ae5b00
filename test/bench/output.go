package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
)

const (
	pagePath    = "docs/performance.md"
	chartPath   = "docs/performance.svg"
	beginMarker = "<!-- bench:begin -->"
	endMarker   = "<!-- bench:end -->"
)

func writeDocs(table, svg string) error {
	page, err := pageWith(table)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(pagePath, []byte(page), 0o644), os.WriteFile(chartPath, []byte(svg), 0o644))
}

// pageWith returns the page as it would be with a new table.
func pageWith(table string) (string, error) {
	page, err := os.ReadFile(pagePath)
	if err != nil {
		return "", err
	}
	return betweenMarkers(string(page), table)
}

func betweenMarkers(page, table string) (string, error) {
	before, rest, _ := strings.Cut(page, beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", fmt.Errorf("%s has no place for the table: add the lines %s and %s", pagePath, beginMarker, endMarker)
	}
	return before + beginMarker + "\n\n" + table + "\n" + endMarker + after, nil
}

func writeJSON(path string, results []result) error {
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
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
