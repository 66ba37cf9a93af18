// Checker asks Porcupine whether a history of operations on rows is linearizable.
//
//	checker HISTORY.jsonl
//
// It exits 0 if so, 1 if not, and 2 if it cannot tell. For the first row that fails it writes HISTORY.jsonl.html.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

const timeoutPerRow = 5 * time.Minute

func main() {
	if len(os.Args) != 2 {
		giveUp(errors.New("usage: checker HISTORY.jsonl"))
	}
	rows, err := readHistory(os.Args[1])
	if err != nil {
		giveUp(err)
	}
	for name, history := range rows {
		switch porcupine.CheckOperationsTimeout(rowModel, history, timeoutPerRow) {
		case porcupine.Unknown:
			giveUp(fmt.Errorf("row %s was undecided after %v", name, timeoutPerRow))
		case porcupine.Illegal:
			fmt.Printf("row %s is not linearizable\n", name)
			explain(history, os.Args[1]+".html")
			os.Exit(1)
		}
	}
}

func giveUp(cause error) {
	fmt.Fprintln(os.Stderr, cause)
	os.Exit(2)
}

func readHistory(path string) (map[string][]porcupine.Operation, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	rows := map[string][]porcupine.Operation{}
	for {
		var next event
		if err := decoder.Decode(&next); err == io.EOF {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		rows[next.Row] = append(rows[next.Row], next.operation())
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return rows, nil
}

// explain prints the end of the longest order that works and the operation that it cannot take in, and draws them all.
func explain(history []porcupine.Operation, page string) {
	_, info := porcupine.CheckOperationsVerbose(rowModel, history, timeoutPerRow)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	placed := map[int]bool{}
	for position, index := range longest {
		placed[index] = true
		if position >= len(longest)-6 {
			fmt.Println("  after:", history[index].Input)
		}
	}
	stuck := -1
	for index, operation := range history {
		if !placed[index] && (stuck < 0 || operation.Return < history[stuck].Return) {
			stuck = index
		}
	}
	if stuck >= 0 {
		fmt.Println("  stuck:", history[stuck].Input)
	}
	if err := porcupine.VisualizePath(rowModel, info, page); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}
