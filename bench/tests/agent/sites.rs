//! One agent and several whole clusters.

use super::*;

fn reported(site: &Cluster) -> Result<Vec<Timestamp>> {
    let series = stored(site, r#"__name__="node_load1""#)?;
    Ok(series.into_values().flatten().map(|(time, _)| time).collect())
}

fn wait_until_reported(site: &Cluster, times: &[Timestamp]) -> Result<()> {
    wait_for("a site to have its reports", || {
        let reported = reported(site)?;
        ensure!(reported == times, "it has {reported:?}, not {times:?}");
        Ok(())
    })
}

#[test]
fn three_sites_fail_over_in_turn_and_the_main_one_ends_with_everything() -> Result<()> {
    let (mut main, second, third) = (Cluster::pairs(1)?, Cluster::single()?, Cluster::single()?);
    let (mirror, times) = (Cluster::single()?, recent_times(8));
    let sites =
        [("second", &second, "standby"), ("all", &mirror, "always"), ("third", &third, "standby")];
    let sites = sites.map(|(name, site, feed)| {
        format!(
            "[[site]]\nname = {name:?}\naccess = {:?}\nfeed = {feed:?}\n",
            site.access("collector")
        )
    });
    let path = main.directory().join("agent.toml").display().to_string();
    fs::write(&path, sites.concat())?;
    let start =
        |main: &Cluster| Agent::start(main, &main.access("collector"), &["--config", &path]);
    let mut agent = start(&main)?;
    agent.report(&times[..1])?;
    wait_for_empty_spool(&main);
    // The standbys get nothing that the main site is known to have, which is looked at each second.
    std::thread::sleep(std::time::Duration::from_secs(2));

    main.nodes.iter_mut().try_for_each(|node| node.process.kill())?;
    agent.report(&times[1..3])?;
    wait_until_reported(&second, &times[1..3])?;
    agent.report(&times[3..4])?;
    wait_until_reported(&second, &times[1..4])?;
    assert_eq!(reported(&third)?, []);

    second.nodes[0].process.freeze()?;
    agent.report(&times[4..5])?;
    wait_until_reported(&third, &times[1..5])?;

    main.nodes.iter_mut().try_for_each(|node| node.start())?;
    agent.report(&times[5..6])?;
    wait_for_log(&main, "site main is back");
    agent.report(&times[6..7])?;
    drop(agent);
    second.nodes[0].process.thaw()?;
    let mut agent = start(&main)?;
    agent.report(&times[7..])?;
    wait_for_empty_spool(&main);
    check_times(&main, &times);
    wait_until_reported(&mirror, &times)?;
    assert!(reported(&third)?.iter().all(|time| times[1..6].contains(time)));
    wait_until_reported(&second, &reported(&third)?)
}
