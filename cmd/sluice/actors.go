package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const paramUsage = "give the actor /run/sluice/params/K, as `K=V` (repeatable)"

// originKinds are those that --from takes.
var originKinds = []v1alpha1.Kind{v1alpha1.KindSandboxTemplate, v1alpha1.KindAgent, v1alpha1.KindCheckpoint}

// pairsFlag gathers the K=V of a repeatable flag.
type pairsFlag map[string]string

func (p pairsFlag) add(pair string) error {
	key, value, ok := strings.Cut(pair, "=")
	if !ok {
		return errors.New("it is not K=V")
	}
	p[key] = value
	return nil
}

func createCommand(g *globals) *cobra.Command {
	var from string
	var out outputFlag
	var lifetime lifetimeFlags
	var access accessFlags
	var env []string
	request := &servicev1.CreateActorRequest{Params: pairsFlag{}, Labels: pairsFlag{}, Env: pairsFlag{}}
	command := &cobra.Command{
		Use: "create NAME --from sandboxtemplate/T|agent/A|checkpoint/C [--suspended] [--param K=V]... [-l K=V]... [-e K=V]... " +
			"[--ttl D [--on-expiry Delete|Suspend]] " + accessUsage,
		Short: "Clone an actor from a source's golden snapshot, or from a checkpoint",
		Args:  arguments(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			source, err := parseObject([]string{from})
			if err != nil || !slices.Contains(originKinds, source.kind) {
				return errors.New("--from takes sandboxtemplate/NAME, agent/NAME or checkpoint/NAME")
			}
			request.Namespace, request.Name, request.SourceKind, request.SourceName = g.namespace, name, string(source.kind), source.name
			request.Policies, request.Origins, request.DeniedOrigins, request.OnlyOwnGrants = access.policies, access.allowed, access.denied, access.onlyOwn
			if request.Lifetime, err = lifetime.fromFlags(); err != nil {
				return err
			}
			if env, err = parseEnv(env); err != nil {
				return err
			}
			for _, variable := range env {
				name, value, _ := strings.Cut(variable, "=")
				request.Env[name] = value
			}
			actor, err := g.client.Create(command.Context(), request)
			if err != nil {
				return err
			}
			defer out.WarnIfNotReady(actor.Actor)
			return out.Granted(actor, "created")
		},
	}
	flags := command.Flags()
	flags.StringVar(&from, "from", "", "the `SOURCE` to clone")
	flags.BoolVar(&request.Suspended, "suspended", false, "take no sandbox until the actor is first used")
	flags.Func("param", paramUsage, pairsFlag(request.Params).add)
	flags.FuncP("label", "l", "give the actor a label, as `K=V` (repeatable)", pairsFlag(request.Labels).add)
	flags.StringArrayVarP(&env, "env", "e", nil, "set a variable for the processes of exec, as `K=V` (repeatable)")
	lifetime.register(command)
	access.register(g, command)
	out.register(command)
	completeFlag(command, "from", completer{g}.source)
	return command
}

func forkCommand(g *globals) *cobra.Command {
	var out outputFlag
	var lifetime lifetimeFlags
	params := pairsFlag{}
	command := &cobra.Command{
		Use:   "fork NAME NEWNAME [--param K=V]... [--ttl D [--on-expiry Delete|Suspend]]",
		Short: "Copy an actor, with its memory and files",
		Args:  arguments(2, 2), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			newName, newErr := parseActor(args[1])
			asked, lifetimeErr := lifetime.fromFlags()
			if err = errors.Join(err, newErr, lifetimeErr); err != nil {
				return err
			}
			actor, err := g.client.ForkFor(command.Context(), g.namespace, name, newName, params, asked)
			if err != nil {
				return err
			}
			defer out.WarnIfNotReady(actor)
			return out.Changed(actor, "forked from "+name)
		},
	}
	command.Flags().Func("param", paramUsage, params.add)
	lifetime.register(command)
	out.register(command)
	return command
}

func restartCommand(g *globals) *cobra.Command {
	var out outputFlag
	var upgrade bool
	command := &cobra.Command{
		Use:   "restart NAME [--upgrade]",
		Short: "End an actor's processes, and boot it on its own files",
		Long: `End an actor's processes, and boot it on its own files.

With --upgrade the actor gets its source's ready revision under those files. The command lists the files that both the
actor and the new image have changed. If the new revision does not become ready, the actor goes back as it was.`,
		Args: arguments(1, 1), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			actor, err := g.client.Restart(command.Context(), g.namespace, name, upgrade)
			if err != nil {
				return err
			}
			if upgrade {
				return out.Requested(actor, "restarted on revision "+actor.Status.Revision)
			}
			return out.Requested(actor, "restarted")
		},
	}
	command.Flags().BoolVar(&upgrade, "upgrade", false, "move it to its source's ready revision")
	out.register(command)
	return command
}

func suspendCommand(g *globals) *cobra.Command {
	return actorsCommand(g, "suspend", "suspended", "Save actors' memory and files, and free their sandboxes",
		func(ctx context.Context, name string) (*v1alpha1.Actor, error) {
			actor, ended, err := g.client.Suspend(ctx, g.namespace, name)
			if ended > 0 {
				tell(fmt.Sprintf("actor/%s: ended %d process(es) started by exec, which do not survive a suspend", name, ended))
			}
			return actor, err
		})
}

func resumeCommand(g *globals) *cobra.Command {
	var lifetime lifetimeFlags
	command := actorsCommand(g, "resume", "resumed", "Bring suspended or failed actors back, with their files",
		func(ctx context.Context, name string) (*v1alpha1.Actor, error) {
			asked, err := lifetime.fromFlags()
			if err != nil {
				return nil, err
			}
			actor, err := g.client.ResumeFor(ctx, g.namespace, name, asked)
			if err == nil {
				textPrinter().TellIfBooted(actor)
				textPrinter().WarnIfNotReady(actor)
				textPrinter().TellOfExpiry(actor)
			}
			return actor, err
		})
	command.Use += " [--ttl D]"
	lifetime.register(command)
	return command
}

// actorsCommand makes a command that changes the actors that its arguments name, or those that -l matches.
func actorsCommand(g *globals, name, verb, short string, change func(ctx context.Context, name string) (*v1alpha1.Actor, error)) *cobra.Command {
	var s selection
	command := &cobra.Command{
		Use: name + " NAME... | -l SELECTOR", Short: short, ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			if (len(args) == 0) == (s.selector == "") {
				return usageError(command)
			}
			for _, arg := range args {
				name, err := parseActor(arg)
				if err != nil {
					return err
				}
				s.add(g.namespace, target{v1alpha1.KindActor, name})
			}
			if err := s.match(command.Context(), g, v1alpha1.KindActor); err != nil {
				return err
			}
			return s.each(verb, 1, func(obj v1alpha1.Object) (v1alpha1.Object, error) { return change(command.Context(), obj.GetName()) })
		},
	}
	s.register(command)
	return command
}
