-- A key that is stored out of line is logged with every update, changed or not.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
create table link (shard int, url text, clicks int, page text, primary key (url, shard));
alter table link alter url set storage external, alter page set storage external;
insert into link values (1, noise(1, 2300), 0, noise(2, 5000)), (2, 'brief', 0, noise(3, 5000));
update link set clicks = 1;
update link set shard = shard + 10;
update link set url = noise(4, 2400) where shard = 12;
update link set url = 'brief' where shard = 11;
alter table link add alias text not null default '';
alter table link alter alias set storage external;
update link set alias = noise(shard, 2200);
create unique index link_alias on link (alias);
alter table link replica identity using index link_alias;
update link set clicks = 2;
delete from link;
