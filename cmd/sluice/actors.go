package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const paramUsage = "give the actor /run/sluice/params/K, as `K=V` (repeatable)"

func parseParams(pairs []string) (map[string]string, error) {
	params := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--param %q is not K=V", pair)
		}
		params[key] = value
	}
	return params, nil
}

// actorCommand makes a command whose first argument is an actor, and which says what it did.
func actorCommand(use, short string, argCount int, do func(ctx context.Context, name string, rest []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: arguments(argCount, argCount),
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			return do(command.Context(), name, args[1:])
		},
	}
}

func done(name, what string, err error) error {
	if err == nil {
		fmt.Println(target{v1alpha1.KindActor, name}, what)
	}
	return err
}

func createCommand(g *globals) *cobra.Command {
	var (
		from      string
		suspended bool
		params    []string
	)
	command := actorCommand("create NAME --from sandboxtemplate/T|agent/A [--suspended] [--param K=V]...",
		"Clone an actor from a source's golden snapshot", 1,
		func(ctx context.Context, name string, _ []string) error {
			source, err := parseObject([]string{from})
			if err != nil || !source.kind.IsSource() {
				return errors.New("--from takes sandboxtemplate/NAME or agent/NAME")
			}
			request := &servicev1.CreateActorRequest{Namespace: g.namespace, Name: name, SourceKind: string(source.kind), SourceName: source.name, Suspended: suspended}
			if request.Params, err = parseParams(params); err == nil {
				_, err = g.control().Create(ctx, request)
			}
			return done(name, "created", err)
		})
	command.Flags().StringVar(&from, "from", "", "the `SOURCE` to clone")
	command.Flags().BoolVar(&suspended, "suspended", false, "take no sandbox until the actor is first used")
	command.Flags().StringArrayVar(&params, "param", nil, paramUsage)
	return command
}

func suspendCommand(g *globals) *cobra.Command {
	return actorCommand("suspend NAME", "Save an actor's memory and files, and free its sandbox", 1,
		func(ctx context.Context, name string, _ []string) error {
			_, ended, err := g.control().Suspend(ctx, g.namespace, name)
			if ended > 0 {
				tell(fmt.Sprintf("ended %d process(es) started by exec, which do not survive a suspend", ended))
			}
			return done(name, "suspended", err)
		})
}

func resumeCommand(g *globals) *cobra.Command {
	return actorCommand("resume NAME", "Bring a suspended or failed actor back from its last snapshot", 1,
		func(ctx context.Context, name string, _ []string) error {
			_, err := g.control().Resume(ctx, g.namespace, name)
			return started(ctx, g, name, "resumed", err)
		})
}

func forkCommand(g *globals) *cobra.Command {
	var pairs []string
	command := actorCommand("fork NAME NEWNAME [--param K=V]...", "Copy an actor, with its memory and files", 2,
		func(ctx context.Context, name string, rest []string) error {
			newName, err := parseActor(rest[0])
			if err != nil {
				return err
			}
			params, err := parseParams(pairs)
			if err != nil {
				return err
			}
			_, err = g.control().Fork(ctx, g.namespace, name, newName, params)
			return started(ctx, g, newName, "forked from "+name, err)
		})
	command.Flags().StringArrayVar(&pairs, "param", nil, paramUsage)
	return command
}
