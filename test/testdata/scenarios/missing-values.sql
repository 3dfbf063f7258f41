-- A row older than a column shows the default that the column was added with, whatever the default is now.
create type hue as enum ('red', 'blue');
create type spot as (x int, hue hue);
create table old (id int primary key);
alter table old replica identity full;
insert into old select generate_series(1, 9);
alter table old add flag bool not null default true, add tiny "char" default 'q', add big bigint default -1,
  add none text, add hue hue default 'blue', add list text[] default '{a,NULL,"b c"}', add id2 uuid default md5('x')::uuid,
  add spot spot default row(1, 'red'), add long text default repeat('compressible ', 2000), add who name default 'me',
  add price numeric(6, 2) default 1, add code varchar(3) default 'abc', add gap interval default '1 day';
delete from old where id = 1;
alter table old alter big set default 7, alter hue drop default;
update old set none = 'set' where id = 2;
alter type hue rename value 'blue' to 'azure';
alter table old alter code type varchar(9), alter price type numeric(8, 2), drop tiny;
delete from old where id = 3;
alter table old alter code type text;
alter table old rename big to huge;
delete from old where id = 4;
cluster old using old_pkey;
delete from old where id = 5;
alter table old add region int not null default 44, drop constraint old_pkey, add primary key (id, region), replica identity default;
update old set id = 60 where id = 6;
delete from old where id = 7;
